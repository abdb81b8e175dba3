"""Tools that find files and text in the workspace, within a bound on time and on output."""

from collections.abc import Callable
from typing import TypeVar

from pydantic import Field

from bot.core.effects import Effect
from bot.tools.base import Arguments, Plan, Result, Scene, tool
from bot.workspace.base import FileQuery, Found, MatchingLine, OversizedFile

T = TypeVar("T")

MAX_SECONDS = 10.0
MAX_RESULTS = 300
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
    async def run() -> Result:
        found = await scene.workspace.list_files(_query(call))
        return _report(found, show=str, if_empty="No files.")

    return Plan(Effect.READ, call.glob or call.path, run)


@tool("search_files", SearchFiles)
def search_files(call: SearchFiles, scene: Scene) -> Plan:
    async def run() -> Result:
        found = await scene.workspace.search(_query(call), call.pattern, ignore_case=call.ignore_case, mask=scene.mask)
        return _report(found, show=_show_match, if_empty="No matches.")

    return Plan(Effect.READ, call.pattern, run)


def _query(call: ListFiles | SearchFiles) -> FileQuery:
    return FileQuery(path=call.path, glob=call.glob, max_results=MAX_RESULTS, max_seconds=MAX_SECONDS)


def _show_match(match: MatchingLine | OversizedFile) -> str:
    if isinstance(match, OversizedFile):
        return f"[{match.path} is too large to search. Use grep in the shell.]"
    return f"{match.path}:{match.number}:{match.text}"


def _report(found: Found[T], *, show: Callable[[T], str], if_empty: str) -> Result:
    lines = [show(result) for result in found.results]
    if found.has_more:
        lines.append(f"[Only the first {MAX_RESULTS} are shown. Narrow the path or the glob.]")
    if found.timed_out:
        lines.append(f"[Stopped after {MAX_SECONDS:g} s. Narrow the path, or simplify the pattern.]")
    return Result("\n".join(lines) or if_empty, failed=found.timed_out)


SEARCH_TOOLS = (list_files, search_files)
