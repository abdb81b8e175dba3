"""Globs as people write them, and as `.gitignore` has them. No I/O. A slow match raises `TimeoutError`."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import groupby
from typing import Self

import regex  # unlike `re`, it can time out, and lets other threads run while it matches

from bot.workspace.base import WorkspaceError

_MATCH_SECONDS = 1
_BRACE_OR_SEPARATOR = re.compile(r"([{}]|,\s*|\s+(?=[*!]))")


class _AnyOf:
    def __init__(self, globs: Iterable[str], *, as_in_git: bool = False) -> None:
        from wcmatch import glob

        flags = glob.GLOBSTAR | glob.DOTGLOB | glob.FORCEUNIX | (0 if as_in_git else glob.BRACE | glob.EXTGLOB)
        translated = [source for each in globs for source in glob.translate(each, flags=flags)[0]]
        self._pattern = regex.compile("|".join(translated)) if translated else None

    def matches(self, text: str) -> bool:
        return bool(self._pattern and self._pattern.match(text, timeout=_MATCH_SECONDS))


def file_filter(written: str, *, roots: Iterable[str], start: str) -> Callable[[str], bool]:
    """For paths from the root. `start` is the folder in which the search begins, with its slash."""
    globs = [each.strip().strip("\"'`") for each in _split(written.strip().removeprefix('["').removesuffix('"]'))]
    try:
        wanted = _matcher([each for each in globs if each and not each.startswith("!")], roots, start)
        unwanted = _matcher([each[1:] for each in globs if each.startswith("!")], roots, start)
    except Exception as error:  # the library's own kinds are not public
        raise WorkspaceError(f"The glob cannot be used ({error}). Write one such as src/**/*.{{ts,tsx}}.") from None
    return lambda path: (wanted is None or wanted(path)) and not (unwanted and unwanted(path))


def _split(written: str) -> list[str]:
    """At the commas and spaces that stand between globs. Within braces, a space after a comma is dropped."""
    first, *rest = _BRACE_OR_SEPARATOR.split(written)
    globs = [first]
    depth = 0
    for mark, text in zip(rest[::2], rest[1::2], strict=True):
        if depth or mark in "{}":
            globs[-1] += mark[0] + text
        else:
            globs.append(text)
        depth = max(0, depth + (mark == "{") - (mark == "}"))
    return globs


def _matcher(globs: list[str], roots: Iterable[str], start: str) -> Callable[[str], bool] | None:
    if not globs:
        return None
    names: list[str] = []
    paths: list[str] = []
    for each in globs:
        has_a_folder = "/" in each
        for root in (*roots, ".", ""):
            each = each.removeprefix(f"{root}/")
        each = f"{each}**" if each.endswith("/") else re.sub(r"\*\*(?=\.)", "**/*", each)
        # Folders such as app/[id] are more common than sets of characters in a path.
        spellings = dict.fromkeys((each, each.replace("[", r"\[")))
        (paths if has_a_folder or "/" in each else names).extend(spellings)
        if each and "*" not in each:  # it may name a folder
            paths += [f"{'' if has_a_folder else '**/'}{spelling}/**" for spelling in spellings]
    by_name, by_path = _AnyOf(names), _AnyOf(paths)
    return lambda path: (
        by_name.matches(path.rpartition("/")[2])
        or by_path.matches(path)
        or (bool(start) and by_path.matches(path.removeprefix(start)))
    )


@dataclass(frozen=True, slots=True)
class _Run:
    """Lines in a row that all ignore, or all take back."""

    folder: str  # of their file, with its slash
    ignores: bool
    by_name: _AnyOf
    by_path: _AnyOf


@dataclass(frozen=True, slots=True)
class IgnoreRules:
    runs: tuple[_Run, ...] = ()  # the one that decides first

    def with_file(self, folder: str, text: str) -> Self:
        lines = (re.sub(r"(?<![\\ ]) +$", "", line) for line in re.split(r"\r?\n", text.removeprefix("\ufeff")))
        rules = (line for line in lines if line.strip("!/") and not line.startswith("#"))
        runs = []
        for takes_back, run in groupby(rules, key=lambda rule: rule.startswith("!")):
            globs = [re.sub(r"/\*\*$", "/**/*", rule.removeprefix("!")) for rule in run]
            names = [each for each in globs if "/" not in each.removesuffix("/")]
            paths = [each.removeprefix("/") for each in globs if "/" in each.removesuffix("/")]
            runs.append(_Run(folder, not takes_back, _AnyOf(names, as_in_git=True), _AnyOf(paths, as_in_git=True)))
        return type(self)((*reversed(runs), *self.runs))

    def ignores(self, folder: str, name: str) -> bool:
        """The name of a folder ends in a slash, as `folder` does unless it is the root."""
        for run in self.runs:
            if run.by_name.matches(name) or run.by_path.matches(folder.removeprefix(run.folder) + name):
                return run.ignores
        return False
