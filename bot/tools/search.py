"""Tools that find files and text in the workspace, within a bound on time and on output."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import regex
from pydantic import Field

from bot.core.effects import Effect
from bot.tools.base import Arguments, Plan, Result, Scene, tool
from bot.workspace.base import FileQuery, Found, MatchingLine, NotAPatternError, OversizedFile

T = TypeVar("T")

MAX_SECONDS = 10.0
MAX_RESULTS = 300
MAX_SKIPPED_NAMED = 12
_GLOB = Field("", max_length=500, description="Such as *.py, src/**/*.{ts,tsx} or !*_test.go; several with commas.")
_INCLUDE_IGNORED = Field(False, description="Also what .gitignore excludes, and caches.")


class ListFiles(Arguments):
    """List the files in a folder and the folders below it."""

    path: str = Field(".", description="The folder; the whole workspace by default.")
    glob: str = _GLOB
    include_ignored: bool = _INCLUDE_IGNORED


class SearchFiles(Arguments):
    """Find the lines of text files that match a regular expression, as path:line:text."""

    pattern: str = Field(min_length=1, max_length=1000, description="A regular expression in Python's syntax.")
    path: str = Field(".", description="A file or folder; the whole workspace by default.")
    glob: str = _GLOB
    ignore_case: bool = False
    context: int = Field(0, ge=0, le=50, description="Lines to show before and after each match.")
    include_ignored: bool = _INCLUDE_IGNORED


@tool("list_files", ListFiles)
def list_files(call: ListFiles, scene: Scene) -> Plan:
    async def run() -> Result:
        found = await scene.workspace.list_files(_query(call))
        return _report(found, found.results, if_empty="No files.")

    return Plan(Effect.READ, call.glob or call.path, run)


@tool("search_files", SearchFiles)
def search_files(call: SearchFiles, scene: Scene) -> Plan:
    async def search(pattern: str) -> Result:
        found = await scene.workspace.search(_query(call), pattern, ignore_case=call.ignore_case, mask=scene.mask)
        show = _show_in_context if call.context else _show_matches
        return _report(found, show(found.results), if_empty="No matches.")

    async def run() -> Result:
        try:
            return await search(call.pattern)
        except NotAPatternError as error:
            result = await search(regex.escape(call.pattern, literal_spaces=True))
            return replace(result, text=f"{result.text}\n[{error} It was sought as plain text.]")

    return Plan(Effect.READ, call.pattern, run)


def _query(call: ListFiles | SearchFiles) -> FileQuery:
    return FileQuery(
        path=call.path,
        glob=call.glob,
        max_results=MAX_RESULTS,
        max_seconds=MAX_SECONDS,
        include_ignored=call.include_ignored,
        context_lines=call.context if isinstance(call, SearchFiles) else 0,
    )


def _show_matches(results: Sequence[MatchingLine | OversizedFile]) -> Iterator[str]:
    for each in results:
        if isinstance(each, OversizedFile):
            yield f"[{each.path} is too large to search. Use grep in the shell.]"
        else:
            yield f"{each.path}:{each.number}:{each.text}"


def _show_in_context(results: Sequence[MatchingLine | OversizedFile]) -> Iterator[str]:
    """Each run of lines under its file's name, and as grep marks them."""
    following = None
    for each in results:
        if isinstance(each, OversizedFile):
            yield from _show_matches([each])
            continue
        if (each.path, each.number) != following:
            yield f"[{each.path}]"
        yield f"{each.number}{'-' if each.is_context else ':'}{each.text}"
        following = each.path, each.number + 1


def _report(found: Found[T], shown: Iterable[str], *, if_empty: str) -> Result:
    lines = list(shown) or ([] if found.timed_out else [if_empty])
    if found.has_more:
        lines.append(f"[Only the first {MAX_RESULTS} are shown. Narrow the path or the glob.]")
    if found.timed_out:
        lines.append(f"[Stopped after {MAX_SECONDS:g} s. Narrow the path, or simplify the pattern.]")
    if found.skipped:
        names = ", ".join(found.skipped[:MAX_SKIPPED_NAMED])
        others = len(found.skipped) - MAX_SKIPPED_NAMED
        more = f" and {others:,} more" if others > 0 else ""
        lines.append(f"[Skipped as ignored or unreadable: {names}{more}. Name one as `path`, or set include_ignored.]")
    return Result("\n".join(lines), failed=found.timed_out)


SEARCH_TOOLS = (list_files, search_files)
