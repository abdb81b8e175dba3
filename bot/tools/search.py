"""Tools that find files and text in the workspace, within a bound on time and on output."""

import os
import stat
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING

from pydantic import Field

from bot.concurrency import in_own_thread
from bot.core.effects import Effect
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError, tool
from bot.workspace.checkpoints import is_cache
from bot.workspace.folder import Folder, open_regular

if TYPE_CHECKING:
    from regex import Pattern

MAX_SECONDS = 10.0
MAX_RESULTS = 300
MAX_LINE_CHARS = 240
MAX_SEARCHED_BYTES = 16 * 2**20
MAX_REPEATS = 100_000
_GLOB = Field("", max_length=500, description="Only files whose name or path matches, such as *.py or src/**/test_*.")


class ListFiles(Arguments):
    """List the files in a folder and the folders below it, leaving out .git and caches such as node_modules."""

    path: str = Field(".", description="The folder; the whole workspace by default.")
    glob: str = _GLOB


class SearchFiles(Arguments):
    """Find the lines that match a regular expression, as path:line:text. Leaves out binary files, .git and caches such
    as node_modules, unless `path` is in one."""

    pattern: str = Field(min_length=1, max_length=1000, description="A regular expression in Python's syntax.")
    path: str = Field(".", description="A file or folder; the whole workspace by default.")
    glob: str = _GLOB
    ignore_case: bool = False


@tool("list_files", ListFiles)
def list_files(call: ListFiles, scene: Scene) -> Plan:
    def find(deadline: float) -> Iterator[str]:
        return (path for path, _, _ in _files(scene.workspace.folder, call.path, call.glob, deadline))

    return Plan(Effect.READ, call.glob or call.path, lambda: in_own_thread(lambda: _gather(find, "No files.")))


@tool("search_files", SearchFiles)
def search_files(call: SearchFiles, scene: Scene) -> Plan:
    def find(deadline: float) -> Iterator[str]:
        pattern = _compile(call)
        for path, parent, name in _files(scene.workspace.folder, call.path, call.glob, deadline):
            try:
                with open_regular(name, parent) as file:
                    if (size := os.fstat(file.fileno()).st_size) > MAX_SEARCHED_BYTES:
                        yield f"[{path} is too large to search. Use grep in the shell.]"
                        continue
                    data = file.read(size)
            except OSError:
                continue
            if b"\0" not in data[:4096]:
                text = data.decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
                for number, line in _matching_lines(pattern, text, deadline):
                    yield f"{path}:{number}:{line}"

    return Plan(Effect.READ, call.pattern, lambda: in_own_thread(lambda: _gather(find, "No matches.")))


def _compile(call: SearchFiles) -> "Pattern[str]":
    import regex  # unlike `re`, it can time out, and lets other threads run while it matches

    repeats = 1  # compiling unrolls counted repeats, and has no timeout
    for count in regex.findall(r"\{\s*(\d+)", call.pattern):
        repeats *= max(int(count), 1)
    if repeats > MAX_REPEATS:
        raise ToolError("The pattern's counted repeats are too large. Use + or * instead.")
    try:
        return regex.compile(call.pattern, regex.MULTILINE | (regex.IGNORECASE if call.ignore_case else 0))
    except (regex.error, RecursionError) as error:
        raise ToolError(f"The pattern is not a regular expression ({error}). Escape its special marks.") from None


def _matching_lines(pattern: "Pattern[str]", text: str, deadline: float) -> Iterator[tuple[int, str]]:
    """Each with its number. A long line is cut to the part around its first match."""
    start, number = 0, 1
    while start < len(text):
        found = pattern.search(text, start, concurrent=True, timeout=_left(deadline))
        if not found:
            return
        at = found.start()
        number += text.count("\n", start, at)
        begin, end = text.rfind("\n", 0, at) + 1, text.find("\n", at)
        if end < 0:
            end = len(text)
        if end - begin > MAX_LINE_CHARS:
            begin = max(begin, at - MAX_LINE_CHARS // 2)
        if begin < len(text):
            yield number, text[begin : min(end, begin + MAX_LINE_CHARS)]
        start, number = end + 1, number + 1


def _gather(find: Callable[[float], Iterator[str]], nothing: str) -> Result:
    lines: list[str] = []
    try:
        for line in find(time.monotonic() + MAX_SECONDS):
            if len(lines) == MAX_RESULTS:
                lines.append(f"[Only the first {MAX_RESULTS} are shown. Narrow the path or the glob.]")
                break
            lines.append(os.fsencode(line).decode(errors="replace"))
    except TimeoutError:
        lines.append(f"[Stopped after {MAX_SECONDS:g} s. Narrow the path, or simplify the pattern.]")
        return Result("\n".join(lines), failed=True)
    return Result("\n".join(lines) or nothing)


def _files(folder: Folder, path: str, glob: str, deadline: float) -> Iterator[tuple[str, int, str]]:
    """Each file's relative path, open parent and name."""
    with folder.locate(path) as (parent, name, start):
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            yield start, parent, name
            return
    globs = {glob, glob.replace("**/", "")}
    for relative, parent, entry in folder.walk(path, _is_left_out):
        _left(deadline)
        names = (entry.name, relative, relative.removeprefix(f"{start}/"))
        wanted = not glob or any(fnmatchcase(name, pattern) for name in names for pattern in globs)
        if wanted and not entry.is_dir(follow_symlinks=False):
            yield relative, parent, entry.name


def _is_left_out(relative: str, parent: int) -> bool:
    return relative.rpartition("/")[2] == ".git" or is_cache(relative, parent)


def _left(deadline: float) -> float:
    if (left := deadline - time.monotonic()) <= 0:
        raise TimeoutError
    return left


SEARCH_TOOLS = (list_files, search_files)
