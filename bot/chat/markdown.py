"""Takes Markdown apart into prose, code and tables, each with the frame that it needs if it is cut."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from markdown_it import MarkdownIt

_WIDEST_ALIGNED_CELL = 120  # padding every row to match a wider cell would bury the table


@dataclass(frozen=True, slots=True)
class Part:
    """`head + body + tail` is the whole, and any run of `body` can stand between the same head and tail."""

    body: str
    head: str = ""
    tail: str = ""


def may_have_table(text: str) -> bool:
    return bool(re.search(r"-[ \t:]*\||\|[ \t:]*-", text))


def parts(text: str, tables: bool) -> Iterator[Part]:
    """Code and tables are lifted out of lists and quotes. Without `tables`, a table becomes aligned code."""
    text = re.sub(r"\r\n?", "\n", text)
    lines = [line + "\n" for line in text.removesuffix("\n").split("\n")]
    done = 0
    for token in _parser(inline=False).parse("".join(lines)):
        if token.type not in ("fence", "table_open") or not token.map:
            continue
        start, end = token.map
        yield Part("".join(lines[done:start]))
        if token.type == "fence":
            yield _code(token.content, token.info.strip())
        else:
            rows = [line.lstrip(" \t>") for line in lines[start:end]]
            yield Part("".join(rows[2:]), "".join(rows[:2])) if tables else _aligned(rows)
        done = end
    yield Part("".join(lines[done:]))


@cache
def _parser(inline: bool) -> "MarkdownIt":
    from markdown_it import MarkdownIt

    parser = MarkdownIt("commonmark", {"html": False}).enable("table")
    return parser if inline else parser.disable("inline")


def _code(body: str, language: str = "", header: str = "") -> Part:
    mark = "~" if "`" in language else "`"
    fence = mark * max([3, *(len(run) + 1 for run in re.findall(f"{mark}{{3,}}", header + body))])
    return Part(body, f"{fence}{language}\n{header}", f"{fence}\n")


def _aligned(rows: list[str]) -> Part:
    from tabulate import tabulate

    header, *body = (_cells(row) for row in (rows[0], *rows[2:]))
    is_regular = all(len(row) <= len(header) for row in body)
    is_narrow = all(len(cell) <= _WIDEST_ALIGNED_CELL for row in (header, *body) for cell in row)
    if is_regular and is_narrow:
        body = [row + [""] * (len(header) - len(row)) for row in body]
        rows = [line + "\n" for line in tabulate(body, header, disable_numparse=bool(body)).split("\n")]
    return _code("".join(rows[2:]), header="".join(rows[:2]))


def _cells(row: str) -> list[str]:
    """Split here, since the parser drops cells beyond the header's."""
    cells = re.split(r"(?<!\\)\|", row.strip().removeprefix("|"))
    return [_cell(cell) for cell in (cells if cells[-1] else cells[:-1])]


def _cell(source: str) -> str:
    """A cell's words, without marks that mean nothing in code."""
    text = ""
    target = ""
    for token in _parser(inline=True).parseInline(source.strip().replace("\\|", "|"))[0].children or ():
        text += token.markup if token.markup == "__" else token.content  # more often __init__ than bold
        if token.type == "link_open" and token.markup != "autolink":
            target = f" ({token.attrs['href']})"
        elif token.type == "link_close":
            text += target
            target = ""
        elif token.type == "image":
            text += f" ({token.attrs['src']})"
    return text
