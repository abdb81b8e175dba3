"""Tools that read and send files. Neither can leave what the thread's commands see."""

from collections.abc import Iterable

from pydantic import Field

from bot.concurrency import in_own_thread
from bot.core.effects import Effect
from bot.core.inputs import MAX_FILE_BYTES
from bot.tools import documents
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.base import BinaryFileError, FilePage, FileTooLargeError, PageRequest
from bot.workspace.pages import page_of

MAX_READ_BYTES = 64 * 2**20
MAX_PAGE_CHARS = 28_000
PATH = Field(min_length=1, max_length=4096, description="Relative to the workspace, or absolute; /tmp works too.")


class ReadFile(Arguments):
    """Read a text file with line numbers, look at a picture, or read a PDF, Word, Excel or notebook file. A long one
    comes in pieces, with a last line that says how to go on."""

    path: str = PATH
    offset: int = Field(1, ge=0, le=10**9, description="The number of the first line to read, from 1.")
    limit: int = Field(2000, ge=1, le=10**9, description="The most lines to read.")
    part: str = Field(
        "",
        max_length=200,
        description="A sheet's name, or pages or cells such as 2-5. One PDF page comes as a picture too.",
    )


class SendFile(Arguments):
    """Post a file from the workspace in the thread, for people to open: a report, a patch, an image."""

    path: str = PATH


@tool("read_file", ReadFile)
def read_file(call: ReadFile, scene: Scene) -> Plan:
    request = PageRequest(
        first_line=max(call.offset, 1),
        max_lines=call.limit,
        max_chars=MAX_PAGE_CHARS,
        max_file_bytes=MAX_READ_BYTES,
        margin=len(f"{call.offset + call.limit}\t"),
    )

    async def run() -> Result:
        text, images = await _read(call, request, scene)
        return Result(text, images=images, guidance=await scene.workspace.instructions_near(call.path))

    return Plan(Effect.READ, call.path, run)


async def _read(call: ReadFile, request: PageRequest, scene: Scene) -> tuple[str, tuple[str, ...]]:
    """Text is tried first, since most files are that, and it takes one look at the workspace."""
    try:
        page = await scene.workspace.read_page(call.path, request, scene.mask)
    except (FileTooLargeError, BinaryFileError) as error:
        if kind := await _kind_of(call.path, scene):
            return await _read_document(call, kind, request, scene)
        raise ToolError(f"{error} Inspect it in the shell, with head, grep or a converter.") from None
    if call.path.lower().endswith(".ipynb") and (kind := await _kind_of(call.path, scene)):
        return await _read_document(call, kind, request, scene)
    return _show_page(page, request.first_line, with_numbers=True), ()


async def _kind_of(path: str, scene: Scene) -> str:
    return documents.kind_of(await scene.workspace.read(path, documents.SNIFFED_BYTES), name=path)


async def _read_document(call: ReadFile, kind: str, request: PageRequest, scene: Scene) -> tuple[str, tuple[str, ...]]:
    data = await scene.workspace.read(call.path, documents.MAX_BYTES + 1)
    document = await documents.read_document(kind, data, name=call.path, part=call.part)
    page = await in_own_thread(lambda: page_of(document.text, request, scene.mask))
    return await documents.with_pictures(_show_page(page, request.first_line, with_numbers=False), document)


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

    return Plan(Effect.READ, call.path, run, keeps_its_place=True)


def numbered(lines: Iterable[str], first: int) -> str:
    return "\n".join(f"{number}\t{line}" for number, line in enumerate(lines, first))


def _show_page(page: FilePage, first_line: int, *, with_numbers: bool) -> str:
    if not page.file_size:
        return "[The file is empty.]"
    if not page.line_count:
        return f"[The file has fewer than {first_line} lines.]"
    text = page.text.replace("\r\n", "\n").removesuffix("\n")
    if with_numbers:
        text = numbered(text.split("\n"), first_line)
    if page.cut_line_length is not None:
        text += f"\n[This line is cut; it has {page.cut_line_length:,} characters. Use the shell.]"
    if page.has_more:
        text += f"\n[There is more. Go on with offset={first_line + page.line_count}.]"
    return text


FILE_TOOLS = (read_file, send_file)
