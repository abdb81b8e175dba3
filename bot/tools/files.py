"""Tools that read, write and send files. None can leave the workspace, and a write is whole or does not happen."""

import asyncio
import os
import threading
from itertools import islice

from pydantic import Field

from bot.concurrency import uninterrupted
from bot.core.effects import Effect
from bot.core.inputs import MAX_FILE_BYTES
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.folder import Folder

MAX_READ_BYTES = 64 * 2**20
MAX_PAGE_CHARS = 24_000
_PATH = Field(min_length=1, max_length=4096, description="Relative to the workspace, or absolute within it.")
_editing = threading.Lock()  # workers side by side must not lose one another's edits


class ReadFile(Arguments):
    """Read a text file. A long one comes a page at a time, with a last line that says how to go on."""

    path: str = _PATH
    offset: int = Field(1, ge=0, le=10**9, description="The number of the first line to read, from 1.")
    limit: int = Field(2000, ge=1, le=10**9, description="The most lines to read.")


class WriteFile(Arguments):
    """Create a file, and any folders that it needs, or replace all of one. To change part of a file, use edit_file."""

    path: str = _PATH
    content: str


class EditFile(Arguments):
    """Replace exact text in a file. Read the file first, and copy `old` from it with its indentation and with enough
    lines around the change to match only once."""

    path: str = _PATH
    old: str = Field(min_length=1, description="The text to replace.")
    new: str = Field(description="The text to put in its place.")
    replace_all: bool = Field(False, description="Replace every match.")


class SendFile(Arguments):
    """Post a file from the workspace in the thread, for people to open: a report, a patch, an image."""

    path: str = _PATH


@tool("read_file", ReadFile)
def read_file(call: ReadFile, scene: Scene) -> Plan:
    return Plan(Effect.READ, call.path, lambda: asyncio.to_thread(_read, scene.workspace.folder, call))


@tool("write_file", WriteFile)
def write_file(call: WriteFile, scene: Scene) -> Plan:
    async def run() -> Result:
        await scene.workspace.write(call.path, data := call.content.encode(errors="replace"))
        return Result(f"Wrote {len(data):,} bytes to {call.path}.")

    return Plan(Effect.REVERSIBLE, call.path, run)


@tool("edit_file", EditFile)
def edit_file(call: EditFile, scene: Scene) -> Plan:
    folder = scene.workspace.folder
    return Plan(Effect.REVERSIBLE, call.path, lambda: uninterrupted(asyncio.to_thread(_edit, folder, call)))


@tool("send_file", SendFile)
def send_file(call: SendFile, scene: Scene) -> Plan:
    def check() -> Result:
        with scene.workspace.folder.open(call.path) as file:
            size = os.fstat(file.fileno()).st_size
        if not size:
            raise ToolError(f"{call.path} is empty, so there is nothing to send.")
        if size > MAX_FILE_BYTES:
            raise ToolError(
                f"{call.path} is {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Compress or split it."
            )
        return Result(f"{call.path} ({size:,} bytes) will be posted in the thread.", send=call.path)

    return Plan(Effect.READ, call.path, lambda: asyncio.to_thread(check))


def _read(folder: Folder, call: ReadFile) -> Result:
    first, page, room = max(call.offset, 1), list[str](), MAX_PAGE_CHARS
    with folder.open(call.path) as file:
        if (size := os.fstat(file.fileno()).st_size) > MAX_READ_BYTES:
            raise ToolError(f"{call.path} is {size:,} bytes, too large to read. Use head, tail or grep in the shell.")
        if b"\0" in file.read(4096):
            raise ToolError(f"{call.path} is binary or UTF-16 ({size:,} bytes). Inspect or convert it in the shell.")
        file.seek(0)
        for raw in islice(file, first - 1, None):
            line = raw.decode("utf-8-sig", errors="replace")
            if len(page) == call.limit or (page and len(line) > room):
                return Result(f"{''.join(page)}[There is more. Go on with offset={first + len(page)}.]")
            if len(line) > room:
                line = f"{line[:room]}[This line is cut; it has {len(line):,} characters. Use the shell.]\n"
            page.append(line)
            room -= len(line)
    return Result("".join(page) or (f"[The file has fewer than {first} lines.]" if size else "[The file is empty.]"))


def _edit(folder: Folder, call: EditFile) -> Result:
    old, new = (text.encode(errors="replace") for text in (call.old, call.new))
    with _editing:
        data = folder.read(call.path, MAX_READ_BYTES + 1)
        if len(data) > MAX_READ_BYTES:
            raise ToolError(f"{call.path} is too large to edit. Use sed in the shell.")
        # Models write bare line feeds whatever the file has.
        if b"\r\n" in data and (old not in data or data.count(b"\r\n") == data.count(b"\n")):
            old, new = (text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n") for text in (old, new))
        matches = data.count(old)
        if not matches:
            raise ToolError(f"`old` is not in {call.path}. Read the file again, and copy the text exactly.")
        if matches > 1 and not call.replace_all:
            raise ToolError(f"`old` is in {call.path} {matches} times. Add lines around it, or set replace_all.")
        if len(data) + matches * (len(new) - len(old)) > MAX_READ_BYTES:
            raise ToolError(f"That would make {call.path} larger than {MAX_READ_BYTES >> 20} MiB.")
        folder.write(call.path, data.replace(old, new))
    return Result(f"Replaced {matches} {'match' if matches == 1 else 'matches'} in {call.path}.")


FILE_TOOLS = (read_file, write_file, edit_file, send_file)
