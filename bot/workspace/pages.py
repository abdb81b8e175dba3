"""Reading a text file a page at a time. No part of a secret shows at a page's borders. All calls block."""

import io
import os
from collections import deque
from itertools import islice
from typing import BinaryIO

from bot.core.masking import Mask
from bot.workspace import cuts, encodings
from bot.workspace.base import BinaryFileError, FilePage, FileTooLargeError, PageRequest
from bot.workspace.cuts import MAX_SECRET_BYTES

SNIFFED_BYTES = 4096
_BINARY_WITHOUT_NUL = (b"%PDF-", b"\xff\xd8\xff")  # these can go on for long before their first
_FORM_BYTES = 2**20  # by which the encoding is judged


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def read_page(file: BinaryIO, path: str, request: PageRequest, mask: Mask) -> FilePage:
    size = os.fstat(file.fileno()).st_size
    if size > request.max_file_bytes:
        raise FileTooLargeError(path, size)
    start = file.read(_FORM_BYTES)
    if encodings.is_binary(start[:SNIFFED_BYTES]) or start.startswith(_BINARY_WITHOUT_NUL):
        raise BinaryFileError(path, size)
    form = encodings.form_of_start(start, is_whole=size == len(start))
    if form.encoding != "utf-8":
        return page_of(form.show(start + file.read(size - len(start))), request, mask)
    return _page(file, size, request, mask)


def page_of(text: str, request: PageRequest, mask: Mask) -> FilePage:
    data = text.encode(errors="replace")
    return _page(io.BytesIO(data), len(data), request, mask)


def _page(file: BinaryIO, size: int, request: PageRequest, mask: Mask) -> FilePage:
    file.seek(0)
    deque(islice(file, request.first_line - 1), maxlen=0)  # skips the earlier lines without keeping them
    before = _text_before(file)
    lines = _take_lines(file, request)
    after = decode(file.read(MAX_SECRET_BYTES))

    text = "".join(lines)
    has_more = bool(after)
    cut_line_length = None
    if len(text) > request.max_chars:
        cut_line_length = len(text)
        after = text[request.max_chars :] + after
        text = text[: request.max_chars]
    text = cuts.mask_keeping_lines(text, mask, before=before, after=after)
    return FilePage(text, line_count=len(lines), file_size=size, has_more=has_more, cut_line_length=cut_line_length)


def _text_before(file: BinaryIO) -> str:
    length = min(file.tell(), MAX_SECRET_BYTES)
    file.seek(-length, os.SEEK_CUR)
    return decode(file.read(length))


def _take_lines(file: BinaryIO, request: PageRequest) -> list[str]:
    """As many as fit, but the first however long it is. The file is left at the next one."""
    lines: list[str] = []
    room = request.max_chars
    for raw in islice(file, request.max_lines):
        line = decode(raw)
        if lines and len(line) > room:
            file.seek(-len(raw), os.SEEK_CUR)
            break
        lines.append(line)
        room -= len(line) + request.margin
    return lines
