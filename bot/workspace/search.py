"""Finding files, and lines in them, within a bound on time and on results. All calls block."""

import os
import stat
import time
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, TypeVar

from bot.core.masking import Mask
from bot.workspace import cuts, pages
from bot.workspace.base import FileQuery, Found, MatchingLine, OversizedFile, WorkspaceError
from bot.workspace.caches import looks_like_cache
from bot.workspace.folder import Folder, Location, open_regular, size_of

if TYPE_CHECKING:
    from regex import Pattern

T = TypeVar("T")

MAX_LINE_CHARS = 240
MAX_SEARCHED_BYTES = 16 * 2**20
MAX_REPEATS = 100_000


def list_files(folder: Folder, query: FileQuery) -> Found[str]:
    deadline = time.monotonic() + query.max_seconds
    paths = (_printable(file.relative) for file in _files(folder, query, deadline))
    return _gather(paths, query.max_results)


def search_files(
    folder: Folder, query: FileQuery, pattern: str, *, ignore_case: bool, mask: Mask
) -> Found[MatchingLine | OversizedFile]:
    deadline = time.monotonic() + query.max_seconds
    compiled = _compile(pattern, ignore_case=ignore_case)

    def mask_in_time(text: str) -> str:
        _seconds_left(deadline)
        return mask(text)

    def matches() -> Iterator[MatchingLine | OversizedFile]:
        for file in _files(folder, query, deadline):
            path = _printable(file.relative)
            data = _contents(file)
            if data is None:
                yield OversizedFile(path)
            elif not pages.is_binary(data):
                text = cuts.mask_keeping_lines(pages.decode(data), mask_in_time).replace("\r\n", "\n")
                for number, line in _matching_lines(compiled, text, deadline):
                    yield MatchingLine(path, number, line)

    return _gather(matches(), query.max_results)


def _gather(results: Iterator[T], limit: int) -> Found[T]:
    gathered: list[T] = []
    try:
        for result in results:
            if len(gathered) == limit:
                return Found(gathered, has_more=True)
            gathered.append(result)
    except TimeoutError:
        return Found(gathered, timed_out=True)
    return Found(gathered)


def _files(folder: Folder, query: FileQuery, deadline: float) -> Iterator[Location]:
    with folder.locate(query.path) as start:
        if not stat.S_ISDIR(os.lstat(start.name, dir_fd=start.parent).st_mode):
            yield start
            return
    globs = {query.glob, query.glob.replace("**/", "")}  # `**/` stands for no folder too
    for relative, parent, entry in folder.walk(query.path, skip=_is_left_out):
        _seconds_left(deadline)
        if entry.is_dir(follow_symlinks=False):
            continue
        names = (entry.name, relative, relative.removeprefix(f"{start.relative}/"))
        if not query.glob or any(fnmatchcase(name, glob) for name in names for glob in globs):
            yield Location(parent, entry.name, relative)


def _is_left_out(relative: str, parent: int) -> bool:
    return relative.rpartition("/")[2] == ".git" or looks_like_cache(relative, parent)


def _contents(location: Location) -> bytes | None:
    """None if the file is too large. One that cannot be read counts as empty."""
    try:
        with open_regular(location.name, location.parent) as file:
            size = size_of(file)
            return file.read(size) if size <= MAX_SEARCHED_BYTES else None
    except OSError:
        return b""


def _compile(pattern: str, *, ignore_case: bool) -> "Pattern[str]":
    import regex  # unlike `re`, it can time out, and lets other threads run while it matches

    repeats = 1  # compiling unrolls counted repeats, and has no timeout
    for count in regex.findall(r"\{\s*(\d+)", pattern):
        repeats *= max(int(count), 1)
    if repeats > MAX_REPEATS:
        raise WorkspaceError("The pattern's counted repeats are too large. Use + or * instead.")
    flags = regex.MULTILINE | regex.IGNORECASE if ignore_case else regex.MULTILINE
    try:
        return regex.compile(pattern, flags)
    except (regex.error, RecursionError) as error:
        raise WorkspaceError(f"The pattern is not a regular expression ({error}). Escape its special marks.") from None


def _matching_lines(pattern: "Pattern[str]", text: str, deadline: float) -> Iterator[tuple[int, str]]:
    """Each with its number. A long line is cut to the part around its first match."""
    position = 0
    number = 1
    while position < len(text):
        match = pattern.search(text, position, concurrent=True, timeout=_seconds_left(deadline))
        if not match:
            return
        number += text.count("\n", position, match.start())
        start = text.rfind("\n", 0, match.start()) + 1
        end = text.find("\n", match.start())
        if end < 0:
            end = len(text)
        if end - start > MAX_LINE_CHARS:
            start = max(start, match.start() - MAX_LINE_CHARS // 2)
        if start < len(text):  # an empty match after the last line end is on no line
            yield number, text[start : min(end, start + MAX_LINE_CHARS)]
        position = end + 1
        number += 1


def _printable(path: str) -> str:
    """A file's name need not be valid UTF-8."""
    return os.fsencode(path).decode(errors="replace")


def _seconds_left(deadline: float) -> float:
    """Raises `TimeoutError` if there are none."""
    seconds = deadline - time.monotonic()
    if seconds <= 0:
        raise TimeoutError
    return seconds
