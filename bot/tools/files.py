"""Tools that read, write and send files. None can leave the workspace, and a write is whole or does not happen."""

from pydantic import Field

from bot.core.effects import Effect
from bot.core.inputs import MAX_FILE_BYTES
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.base import BinaryFileError, FilePage, FileTooLargeError, PageRequest

MAX_READ_BYTES = 64 * 2**20
MAX_PAGE_CHARS = 24_000
_PATH = Field(min_length=1, max_length=4096, description="Relative to the workspace, or absolute within it.")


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
    request = PageRequest(
        first_line=max(call.offset, 1),
        max_lines=call.limit,
        max_chars=MAX_PAGE_CHARS,
        max_file_bytes=MAX_READ_BYTES,
    )

    async def run() -> Result:
        try:
            page = await scene.workspace.read_page(call.path, request, scene.mask)
        except FileTooLargeError as error:
            advice = "Use head, tail or grep in the shell."
            raise ToolError(f"{call.path} is {error.size:,} bytes, too large to read. {advice}") from None
        except BinaryFileError as error:
            raise ToolError(f"{error} Inspect or convert it in the shell.") from None
        return Result(_show_page(page, request.first_line))

    return Plan(Effect.READ, call.path, run)


@tool("write_file", WriteFile)
def write_file(call: WriteFile, scene: Scene) -> Plan:
    async def run() -> Result:
        data = call.content.encode(errors="replace")
        await scene.workspace.write(call.path, data)
        return Result(f"Wrote {len(data):,} bytes to {call.path}.")

    return Plan(Effect.REVERSIBLE, call.path, run)


@tool("edit_file", EditFile)
def edit_file(call: EditFile, scene: Scene) -> Plan:
    async def run() -> Result:
        matches = 0

        def change(data: bytes) -> bytes:
            nonlocal matches
            edited, matches = _apply_edit(call, data)
            return edited

        try:
            await scene.workspace.edit(call.path, change, MAX_READ_BYTES)
        except FileTooLargeError:
            raise ToolError(f"{call.path} is too large to edit. Use sed in the shell.") from None
        noun = "match" if matches == 1 else "matches"
        return Result(f"Replaced {matches} {noun} in {call.path}.")

    return Plan(Effect.REVERSIBLE, call.path, run)


@tool("send_file", SendFile)
def send_file(call: SendFile, scene: Scene) -> Plan:
    async def run() -> Result:
        size = await scene.workspace.size(call.path)
        if not size:
            raise ToolError(f"{call.path} is empty, so there is nothing to send.")
        if size > MAX_FILE_BYTES:
            raise ToolError(
                f"{call.path} is {size:,} bytes, and the limit is {MAX_FILE_BYTES:,}. Compress or split it."
            )
        return Result(f"{call.path} ({size:,} bytes) will be posted in the thread.", send=call.path)

    return Plan(Effect.READ, call.path, run)


def _show_page(page: FilePage, first_line: int) -> str:
    if not page.file_size:
        return "[The file is empty.]"
    if not page.line_count:
        return f"[The file has fewer than {first_line} lines.]"
    text = page.text
    if page.cut_line_length is not None:
        text += f"[This line is cut; it has {page.cut_line_length:,} characters. Use the shell.]\n"
    if page.has_more:
        text += f"[There is more. Go on with offset={first_line + page.line_count}.]"
    return text


def _apply_edit(call: EditFile, data: bytes) -> tuple[bytes, int]:
    """The edited file, and how many matches were replaced."""
    old = call.old.encode(errors="replace")
    new = call.new.encode(errors="replace")
    if _needs_crlf(data, old):
        old = _with_crlf(old)
        new = _with_crlf(new)
    matches = data.count(old)
    if not matches:
        raise ToolError(f"`old` is not in {call.path}. Read the file again, and copy the text exactly.")
    if matches > 1 and not call.replace_all:
        raise ToolError(f"`old` is in {call.path} {matches} times. Add lines around it, or set replace_all.")
    edited_size = len(data) + matches * (len(new) - len(old))
    if edited_size > MAX_READ_BYTES:
        raise ToolError(f"That would make {call.path} larger than {MAX_READ_BYTES >> 20} MiB.")
    return data.replace(old, new), matches


def _needs_crlf(data: bytes, old: bytes) -> bool:
    """Models write bare line feeds whatever the file has."""
    crlf_count = data.count(b"\r\n")
    if not crlf_count:
        return False
    has_only_crlf = crlf_count == data.count(b"\n")
    return has_only_crlf or old not in data


def _with_crlf(text: bytes) -> bytes:
    return text.replace(b"\r\n", b"\n").replace(b"\n", b"\r\n")


FILE_TOOLS = (read_file, write_file, edit_file, send_file)
