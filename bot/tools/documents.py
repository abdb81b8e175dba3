"""Recognises pictures and documents by their bytes, and has a process of its own read a document."""

import asyncio
import base64
import io
import json
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from weakref import WeakKeyDictionary

from bot.concurrency import in_own_thread
from bot.models.images import image_url
from bot.tools.base import ToolError
from bot.workspace.helpers import View, run_helper

MAX_BYTES = 50 * 2**20
MAX_SECONDS = 30
SNIFFED_BYTES = 4096
_AT_ONCE = 4  # each may take a gigabyte
_CONVERTER = Path(__file__).with_name("converter.py")
_PICTURE_MARKS = (b"\x89PNG\r\n", b"\xff\xd8\xff", b"GIF87a", b"GIF89a")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_ZIP = b"PK\x03\x04"
_OLD_OFFICE = b"\xd0\xcf\x11\xe0"
_turns: WeakKeyDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakKeyDictionary()


@dataclass(frozen=True, slots=True)
class Document:
    text: str
    pictures: Mapping[str, bytes] = field(default_factory=dict)  # by what stands for each in the text


def kind_of(start: bytes, *, name: str, content_type: str = "") -> str:
    """A picture, one of `converter.KINDS`, or nothing. Names and servers often mislead, so bytes come first."""
    name = name.lower()
    is_webp = start.startswith(b"RIFF") and start[8:12] == b"WEBP"
    is_bitmap = start.startswith(b"BM") and start[6:10] == bytes(4)
    if start.startswith(_PICTURE_MARKS) or is_webp or is_bitmap:
        return "picture"
    if start.lstrip().startswith(b"%PDF-") or (name.endswith(".pdf") and b"%PDF-" in start):
        return "PDF"
    if start.startswith(_ZIP) and (name.endswith(".docx") or "wordprocessingml" in content_type or b"word/" in start):
        return "Word document"
    is_called_a_workbook = name.endswith(_WORKBOOK_SUFFIXES) or "spreadsheet" in content_type or "excel" in content_type
    if start.startswith((_ZIP, _OLD_OFFICE)) and (is_called_a_workbook or b"xl/w" in start or b"xl/_" in start):
        return "workbook"
    is_called_a_notebook = name.endswith(".ipynb") or "ipynb" in content_type
    return "notebook" if is_called_a_notebook and b"{" in start[:16] else ""


async def read_document(kind: str, data: bytes, *, name: str, part: str = "") -> Document:
    """`part` chooses pages, sheets or cells."""
    if len(data) > MAX_BYTES:
        raise ToolError(f"{name} is over {MAX_BYTES >> 20} MiB, too large to read as a {kind}. Split it in the shell.")
    if kind == "picture":
        return Document("[Picture 1]", {"[Picture 1]": data})
    try:
        async with _turns.setdefault(asyncio.get_running_loop(), asyncio.Semaphore(_AT_ONCE)):
            code, output = await _convert(kind, data, part)
    except TimeoutError:
        raise ToolError(f"{name} could not be read in {MAX_SECONDS} s. Choose a `part`, or use the shell.") from None
    if code:
        raise ToolError(f"{name} could not be read: it is damaged, or needs over 1 GiB of memory. Use the shell.")
    answer = await in_own_thread(lambda: json.loads(output))
    if "error" in answer:
        raise ToolError(f"{name} could not be read: {answer['error']}")
    return Document(answer["text"], {label: base64.b64decode(it) for label, it in answer["pictures"].items()})


async def _convert(kind: str, data: bytes, part: str) -> tuple[int, bytes]:
    libraries = [path for path in sys.path if path.endswith(("site-packages", "dist-packages"))]
    python = Path(os.path.realpath(sys.executable))  # noqa: ASYNC240
    installation = [Path(sys.base_prefix, folder) for folder in ("lib", sys.platlibdir)]
    view = View([python, python.parent.parent / "lib", *installation, _CONVERTER, *map(Path, libraries)])
    argv = [str(python), "-PSB", str(_CONVERTER), kind, part.strip().replace("\0", ""), str(MAX_SECONDS + 1)]
    async with asyncio.timeout(MAX_SECONDS):
        return await run_helper(argv, data, view, env={"PYTHONPATH": os.pathsep.join(libraries), "PYTHONUTF8": "1"})


async def with_pictures(text: str, document: Document) -> tuple[str, tuple[str, ...]]:
    """For a part of the document's text: that text, and the pictures that it names as data URLs."""
    urls = []
    for label, data in document.pictures.items():
        if label not in text:
            continue
        if url := await _as_url(data):
            urls.append(url)
        else:
            text = text.replace(label, "[A picture that is damaged, too large, or of a kind that cannot be shown.]")
    return text, tuple(urls)


async def _as_url(data: bytes) -> str | None:
    return await in_own_thread(lambda: image_url(io.BytesIO(data)))
