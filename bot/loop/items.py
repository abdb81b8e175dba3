"""The items of a `STEERING.md`."""

import re

from bot.core.masking import Mask

_TICKED = re.compile(r"\s*([-*+]|\d+[.)])\s+\[[xX]\]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # as Markdown counts them


def items_in(text: str, mask: Mask = str) -> list[str]:
    lines = _LINE.findall(text)
    return [mask(_item(lines[span])) for span in _spans(lines)]


def without_item(text: str, item: str, copies: int, mask: Mask = str) -> str:
    """Removes the item's first copy if there are still that many `copies`, so repeating it does no harm."""
    lines = _LINE.findall(text)
    found = [span for span in _spans(lines) if mask(_item(lines[span])) == item]
    if len(found) >= copies:
        del lines[found[0]]
    return "".join(lines)


def _item(lines: list[str]) -> str:
    return "\n".join(line.rstrip() for line in lines).strip()


def _spans(lines: list[str]) -> list[slice]:
    """A section under `##` is one item. Outside sections, so is each list item, and each paragraph with its block."""
    from markdown_it import MarkdownIt

    spans: list[slice] = []
    section = ""  # the tag of the heading that this block is under
    after_colon = False  # whether the last item is a paragraph that introduces a list
    for token in MarkdownIt().parse("".join(lines)):
        is_list_item = token.type == "list_item_open" and token.level == 1
        is_block = token.level == 0 and not token.type.endswith("_list_open")
        if not token.map or not (is_list_item or is_block):
            continue
        start, end = token.map
        text = "".join(lines[start:end]).strip()
        is_comment = text.startswith("<!--") and text.endswith("-->")
        is_code = token.type in ("fence", "code_block")
        if token.type == "heading_open" and (not section or token.tag <= section):
            section = "" if token.tag == "h1" else token.tag
            after_colon = False
            if section:
                spans.append(slice(start, end))
        elif token.type == "hr" or is_comment:
            continue
        elif section or (after_colon and is_list_item) or (spans and is_code):
            spans[-1] = slice(spans[-1].start, end)
        else:
            spans.append(slice(start, end))
            after_colon = token.type == "paragraph_open" and text.endswith(":")
    return [span for span in spans if not _TICKED.match(lines[span.start])]
