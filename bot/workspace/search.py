"""Finding files, and lines in them, within a bound on time and on results."""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import groupby, islice
from typing import TYPE_CHECKING, TypeVar

from bot.concurrency import in_own_thread
from bot.core.masking import Mask
from bot.workspace import cuts, encodings, ripgrep
from bot.workspace.base import Found, MatchingLine, NotAPatternError, OversizedFile, WorkspaceError
from bot.workspace.folder import open_regular, size_of
from bot.workspace.survey import Survey

if TYPE_CHECKING:
    from regex import Pattern

T = TypeVar("T")

MAX_LINE_CHARS = 240
MAX_SEARCHED_BYTES = 16 * 2**20
MAX_REPEATS = 100_000
RIPGREP_FROM = 200  # files; fewer are read in the time that it takes to start
_FOLDERS_BEFORE_RIPGREP = 250


def list_files(survey: Survey) -> Found[str]:
    """It blocks. If there are too many, those nearest the top are kept."""
    found = _gather(survey, (_shown(survey, path) for path in survey.paths(survey.listings())))
    return replace(found, results=sorted(found.results))


async def search_files(
    survey: Survey, pattern: str, *, ignore_case: bool, mask: Mask
) -> Found[MatchingLine | OversizedFile]:
    compiled = await in_own_thread(lambda: _compile(pattern, ignore_case=ignore_case))
    walk = survey.listings()
    try:
        # The top of the tree shows ripgrep most of what to leave out. Whatever it finds is judged as usual.
        listings = await in_own_thread(lambda: list(islice(walk, _FOLDERS_BEFORE_RIPGREP)))
        if len(listings) == _FOLDERS_BEFORE_RIPGREP or sum(len(each.files) for each in listings) >= RIPGREP_FROM:
            chosen = await ripgrep.files_to_search(survey, pattern, ignore_case=ignore_case, mask=mask)
            if chosen is not None:
                await in_own_thread(lambda: survey.narrow_to(chosen))
        listings = await in_own_thread(lambda: sorted([*listings, *walk], key=lambda listing: listing.folder))
    except TimeoutError:
        return Found((), timed_out=True)
    return await in_own_thread(lambda: _gather(survey, _matches(survey, survey.paths(listings), compiled, mask)))


def _matches(
    survey: Survey, paths: Iterable[str], pattern: "Pattern[str]", mask: Mask
) -> Iterator[MatchingLine | OversizedFile]:
    def mask_in_time(text: str) -> str:
        survey.seconds_left()
        return mask(text)

    for path, data in _contents(survey, paths):
        if data is None:
            yield OversizedFile(_shown(survey, path))
        elif not encodings.is_binary(data):
            text = cuts.mask_keeping_lines(encodings.form_of(data).show(data), mask_in_time).replace("\r\n", "\n")
            lines = (MatchingLine(_shown(survey, path), *found) for found in _matching_lines(pattern, text, survey))
            yield from _with_context(lines, text, survey.query.context_lines)
        elif survey.is_of_one_file:
            raise WorkspaceError(f"{survey.query.path} is binary. Use read_file, or grep -a in the shell.")


def _gather(survey: Survey, results: Iterator[T]) -> Found[T]:
    gathered: list[T] = []
    has_more = timed_out = False
    try:
        for result in results:
            if has_more := len(gathered) == survey.query.max_results:
                break
            gathered.append(result)
    except TimeoutError:
        timed_out = True
    skipped = [_shown(survey, path) for path in (*survey.skipped_folders, *survey.skipped_files)]
    return Found(gathered, has_more=has_more, timed_out=timed_out, skipped=tuple(skipped))


def _contents(survey: Survey, paths: Iterable[str]) -> Iterator[tuple[str, bytes | None]]:
    """None for a file that is too large. One that cannot be read is noted as skipped."""
    for _, group in groupby(paths, key=lambda path: path.rpartition("/")[0]):
        neighbours = list(group)
        with suppress(WorkspaceError), survey.files.locate(neighbours[0], follow=False) as first:
            for path in neighbours:
                try:
                    with open_regular(path.rpartition("/")[2], first.parent) as file:
                        size = size_of(file)
                        yield path, file.read(size) if size <= MAX_SEARCHED_BYTES else None
                except OSError as error:
                    if error.errno != errno.ELOOP:  # a link's target is searched under its own name
                        survey.skipped_files.append(path)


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
        raise NotAPatternError(f"The pattern is not a regular expression ({error}).") from None


def _matching_lines(pattern: "Pattern[str]", text: str, survey: Survey) -> Iterator[tuple[int, str]]:
    """Each with its number. A long line is cut to the part around its first match."""
    may_cross_lines = "\\n" in pattern.pattern or "\n" in pattern.pattern
    position = 0
    number = 1
    while position < len(text):
        match = pattern.search(text, position, concurrent=True, timeout=survey.seconds_left())
        if not match:
            return
        number += text.count("\n", position, match.start())
        start = text.rfind("\n", 0, match.start()) + 1
        end = text.find("\n", match.start())
        if end < 0:
            end = len(text)
        if match.end() > end and not may_cross_lines:
            match = pattern.search(text, start, end, concurrent=True, timeout=survey.seconds_left())
        if match and end - start > MAX_LINE_CHARS:
            start = max(start, match.start() - MAX_LINE_CHARS // 2)
        if match and start < len(text):  # an empty match after the last line end is on no line
            yield number, text[start : min(end, start + MAX_LINE_CHARS)]
        position = end + 1
        number += 1


def _with_context(matches: Iterator[MatchingLine], text: str, around: int) -> Iterator[MatchingLine]:
    """Each line once, in order."""
    lines: list[str] = []
    previous: MatchingLine | None = None

    def context(of: MatchingLine, first: int, last: int) -> Iterator[MatchingLine]:
        for number in range(first, min(last, len(lines)) + 1):
            yield MatchingLine(of.path, number, lines[number - 1][:MAX_LINE_CHARS], is_context=True)

    for match in matches:
        if around and not lines:
            lines = text.removesuffix("\n").split("\n")
        shown_until = min(previous.number + around, match.number - 1) if previous else 0
        if previous:
            yield from context(previous, previous.number + 1, shown_until)
        yield from context(match, max(shown_until + 1, match.number - around), match.number - 1)
        yield match
        previous = match
    if previous:
        yield from context(previous, previous.number + 1, previous.number + around)


def _shown(survey: Survey, path: str) -> str:
    """A file's name need not be valid UTF-8."""
    return survey.shown_under + os.fsencode(path).decode(errors="replace")
