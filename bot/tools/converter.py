"""A program that turns the document on its input into text and pictures, as JSON. It imports nothing of the bot's."""

import base64
import csv
import io
import json
import re
import resource
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, time
from itertools import accumulate
from typing import Any

MAX_CHARS = 2_000_000
MAX_PICTURES = 8
MAX_PICTURE_BYTES = 32 * 2**20  # of all together, since the bot holds them and a small archive can unpack to far more
MAX_MEMORY_BYTES = 2**30
_PAGE_PIXELS = 1_500  # on its longer side
_MAX_OUTPUT_CHARS = 4_000  # of one output of a notebook's cell
_NEVER_CALCULATED = re.compile(rb'<c (?![^<>]*t="str")[^<>]*><f[^<>]*>[^<>]*</f>(?:<v ?/>|<v></v>)?</c>')
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class Unreadable(Exception):
    """The message is for the model."""


class Pictures:
    def __init__(self) -> None:
        self.by_label: dict[str, str] = {}  # in base64
        self._bytes = 0

    @property
    def has_room(self) -> bool:
        return len(self.by_label) < MAX_PICTURES

    def add(self, data: bytes) -> str:
        """Returns what stands for it in the text."""
        if not self.has_room or self._bytes + len(data) > MAX_PICTURE_BYTES:
            return "[A picture, not shown.]"
        self._bytes += len(data)
        label = f"[Picture {len(self.by_label) + 1}]"
        self.by_label[label] = base64.b64encode(data).decode()
        return label


def pdf(data: bytes, part: str, pictures: Pictures) -> Iterator[str]:
    import pypdfium2

    try:
        document = pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if "password" in str(error).lower():
            raise Unreadable("it is locked with a password. Ask for a copy without one.") from None
        raise
    numbers = _chosen(part, len(document), "page")
    for number in numbers:
        page = document[number - 1]
        text = page.get_textpage().get_text_bounded().replace("\r\n", "\n").replace("\x02", "-").strip()
        yield f"[Page {number} of {len(document)}]"
        if pictures.has_room and (not text or len(numbers) == 1):
            page.render(scale=_PAGE_PIXELS / max(page.get_size())).to_pil().save(drawn := io.BytesIO(), "PNG")
            yield pictures.add(drawn.getvalue())
        yield text or "[It has no text. It may be a scan, which shows if it is asked for alone.]"


def word(data: bytes, part: str, pictures: Pictures) -> Iterator[str]:
    import mammoth
    from markdownify import markdownify

    def picture(image: Any) -> dict[str, str]:
        with image.open() as file:
            return {"alt": pictures.add(file.read())}

    if part:
        raise Unreadable("a Word document has no fixed pages. Leave out `part`, and use `offset`.")
    with_comments = "comment-reference => sup"
    html = mammoth.convert_to_html(
        io.BytesIO(data), convert_image=mammoth.images.img_element(picture), style_map=with_comments
    ).value
    html = re.sub(r'<img alt="([^"]*)" />', r"\1", html)
    yield markdownify(
        html, heading_style="ATX", table_infer_header=True, escape_underscores=False, escape_asterisks=False
    ).strip()


def workbook(data: bytes, part: str, pictures: Pictures) -> Iterator[str]:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(data))
    names = book.sheet_names
    yield f"[Sheets: {', '.join(names)}. Each is CSV from cell A1, with the saved values of formulas.]"
    if unsaved := _formulas_without_values(data):
        yield f"[Formulas that were never calculated show as empty cells. There are {unsaved:,}.]"
    named = [name for name in names if name.casefold() == part.casefold()]
    for name in named or [names[number - 1] for number in _chosen(part, len(names), f"sheet ({', '.join(names)})")]:
        rows = book.get_sheet_by_name(name).to_python(skip_empty_area=False)
        yield f"[Sheet {name}, up to row {len(rows):,}]"
        for row in rows:
            csv.writer(line := io.StringIO()).writerow(map(_cell, row))
            yield line.getvalue().removesuffix("\r\n").rstrip(",")


def _formulas_without_values(data: bytes) -> int:
    """Libraries that write workbooks leave them so, until a spreadsheet program has saved the file."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(io.BytesIO(data)) as archive:
        sheets = (name for name in archive.namelist() if name.startswith("xl/worksheets/") and name.endswith(".xml"))
        return sum(len(_NEVER_CALCULATED.findall(archive.read(name))) for name in sheets)
    return 0


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:.15g}"  # the digits that a spreadsheet shows
    if isinstance(value, datetime) and value.time() == time():
        return str(value.date())
    return str(value)


def notebook(data: bytes, part: str, pictures: Pictures) -> Iterator[str]:
    cells = json.loads(data)["cells"]
    for number in _chosen(part, len(cells), "cell"):
        cell = cells[number - 1]
        yield f"[Cell {number} of {len(cells)}: {cell['cell_type']}]"
        yield "".join(cell["source"])
        for output in cell.get("outputs", ()):
            yield f"[Output]\n{_output(output, pictures)}"


def _output(output: dict[str, Any], pictures: Pictures) -> str:
    forms = output.get("data", {})
    if drawn := forms.get("image/png") or forms.get("image/jpeg"):
        return pictures.add(base64.b64decode("".join(drawn)))
    written = "".join(output.get("text") or forms.get("text/plain") or "\n".join(output.get("traceback", ())))
    lines = _COLOUR.sub("", written).splitlines()
    if len(lines) > 2 and sum(len(line) + 1 for line in lines) > _MAX_OUTPUT_CHARS:
        # Whole lines, so that no secret is halved.
        lines[_fitting(lines) : len(lines) - _fitting(reversed(lines))] = ["[Lines are left out here.]"]
    return "\n".join(lines) or f"[Not shown: {', '.join(forms) or 'it is empty'}.]"


def _fitting(lines: Iterable[str]) -> int:
    """How many of the first fit in half an output."""
    return sum(total <= _MAX_OUTPUT_CHARS // 2 for total in accumulate(len(line) + 1 for line in lines))


def _chosen(part: str, count: int, noun: str) -> list[int]:
    """Numbers from 1, as in `3`, `2-5` or `1, 7-`."""
    numbers: list[int] = []
    for piece in part.split(",") if part else ():
        match = re.fullmatch(r"\D*?(\d{1,9})\s*(?:([-–:])\s*(\d{1,9})?)?\s*", piece)
        first = int(match[1]) if match else 0
        last = min(int(match[3] or count), count) if match and match[2] else first
        if not 1 <= first <= last <= count:
            raise Unreadable(f"`part` names no {noun}. Give a number from 1 to {count}, or a range such as 1-{count}.")
        numbers += range(first, last + 1)
    return list(dict.fromkeys(numbers or range(1, count + 1)))


KINDS = {"PDF": pdf, "Word document": word, "workbook": workbook, "notebook": notebook}


def convert(kind: str, data: bytes, part: str) -> dict[str, Any]:
    pictures = Pictures()
    pieces = []
    room = MAX_CHARS
    try:
        for piece in KINDS[kind](data, part, pictures):
            pieces.append(piece if len(piece) <= room else piece[:room].rpartition("\n")[0])
            room -= len(piece) + 1
            if room < 0:
                pieces.append(f"[Cut after {MAX_CHARS:,} characters. Choose a `part`, or use the shell.]")
                break
    except Unreadable as error:
        return {"error": str(error)}
    except MemoryError:
        raise
    except Exception as error:
        return {"error": f"it is damaged, locked, or not a {kind} ({type(error).__name__}). Inspect it in the shell."}
    return {"text": "\n".join(pieces), "pictures": pictures.by_label}


def _limit(seconds: int) -> None:
    limits = {resource.RLIMIT_DATA: MAX_MEMORY_BYTES, resource.RLIMIT_CPU: seconds, resource.RLIMIT_CORE: 0}
    for name, value in limits.items():
        with suppress(ValueError, OSError):  # it is lower already, or the system has no such limit
            resource.setrlimit(name, (value, value))


if __name__ == "__main__":
    wanted_kind, wanted_part, max_seconds = sys.argv[1:]
    _limit(int(max_seconds))
    json.dump(convert(wanted_kind, sys.stdin.buffer.read(), wanted_part), sys.stdout)
