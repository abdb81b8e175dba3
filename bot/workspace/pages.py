"""Reading a text file a page at a time. No part of a secret shows at a page's borders. All calls block."""

import os
from collections import deque
from itertools import islice
from typing import BinaryIO

from bot.core.masking import Mask
from bot.workspace import cuts
from bot.workspace.base import (
    INSTRUCTIONS,
    BinaryFileError,
    FilePage,
    FileTooLargeError,
    PageRequest,
    WorkspaceError,
)
from bot.workspace.cuts import MAX_SECRET_BYTES
from bot.workspace.folder import Folder, size_of

MAX_INSTRUCTION_BYTES = 32_000
SNIFFED_BYTES = 4096


def is_binary(data: bytes) -> bool:
    return b"\0" in data[:SNIFFED_BYTES]


def decode(data: bytes) -> str:
    return data.decode("utf-8-sig", errors="replace")


def read_instructions(folder: Folder, mask: Mask) -> str:
    try:
        data = folder.read(INSTRUCTIONS, MAX_INSTRUCTION_BYTES + MAX_SECRET_BYTES)
    except WorkspaceError:
        return ""
    text = cuts.decode_head(data, MAX_INSTRUCTION_BYTES, mask).removeprefix("\ufeff").strip()
    if len(data) > MAX_INSTRUCTION_BYTES:
        text += f"\n[Cut here. Read {INSTRUCTIONS} for the rest.]"
    return text


def read_page(folder: Folder, path: str, request: PageRequest, mask: Mask) -> FilePage:
    with folder.open(path) as file:
        size = size_of(file)
        if size > request.max_file_bytes:
            raise FileTooLargeError(path, size)
        if is_binary(file.read(SNIFFED_BYTES)):
            raise BinaryFileError(path, size)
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
    if before or after:
        text = cuts.excerpt(text, mask, before=before, after=after)
    return FilePage(text, line_count=len(lines), file_size=size, has_more=has_more, cut_line_length=cut_line_length)


def _text_before(file: BinaryIO) -> str:
    position = file.tell()
    length = min(position, MAX_SECRET_BYTES)
    return decode(os.pread(file.fileno(), length, position - length)) if length else ""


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
        room -= len(line)
    return lines
