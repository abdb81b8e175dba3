"""A list of changed files that a person can read, however many there are. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from bot.workspace.caches import BYTECODE, MARKS
from bot.workspace.folder import printable
from bot.workspace.git_files import is_run_by_git
from bot.workspace.scan import changed_ns
from bot.workspace.trees import UNREAD, Tree, TreeEntry, outermost

MAX_NAMED = 40
MAX_NAMED_IN_CACHES = 20
MAX_GROUPS = 10
_FEW = 3  # so many files of one cache are simply named


class ChangedFile(NamedTuple):
    path: str
    old: TreeEntry | None
    new: TreeEntry | None

    @property
    def verb(self) -> str:
        if self.new is None:
            return "deleted"
        if self.new.remark == UNREAD:
            return "cannot look into"
        return "changed" if self.old else "added"

    def describe(self) -> str:
        return f"{self.verb} {printable(self.path)}"


@dataclass(frozen=True, slots=True)
class ChangeList:
    summary: str
    to_show: list[ChangedFile]  # those worth a diff, the most telling first
    names_all: bool


def list_changes(files: Sequence[ChangedFile], *, caches: set[str], present: Tree) -> ChangeList:
    """What git would run comes first, then other work, then what stands out in caches."""
    run_by_git = []
    others = []
    cached = defaultdict(list)
    for file in files:
        if cache := outermost(file.path, caches):
            cached[cache].append(file)
        elif is_run_by_git(file.path):
            run_by_git.append(file)
        else:
            others.append(file)
    others.sort(key=lambda file: file.verb == "added")  # a flood of new files must not hide an edit
    striking = [file for cache, group in cached.items() for file in _striking(cache, group, present)]
    striking.sort(key=lambda file: "bin/" not in file.path)
    striking = striking[:MAX_NAMED_IN_CACHES]

    groups = defaultdict(list)
    for file in others[MAX_NAMED:]:
        groups[_top_folder(file.path)].append(file)
    for cache, group in cached.items():
        place = f"{BYTECODE} folders" if cache.endswith(BYTECODE) else f"{printable(cache)}/"
        groups[place] += [file for file in group if file not in striking]
    counted = {place: group for place, group in groups.items() if group}

    lines = [f"{file.describe()} (git hook or configuration)" for file in run_by_git]
    lines += [file.describe() for file in others[:MAX_NAMED]]
    lines += [f"{file.describe()} (in a cache)" for file in striking]
    lines += _count_lines(counted)
    to_show = run_by_git + others[:MAX_NAMED] + striking + others[MAX_NAMED:]
    return ChangeList("\n".join(lines), to_show, names_all=not counted)


def _striking(cache: str, files: list[ChangedFile], present: Tree) -> list[ChangedFile]:
    """Those that the cache's maker is unlikely to have written: there are few, or they are newer than its mark."""
    name = cache.rpartition("/")[2]
    files = [file for file in files if file.new and not (file.path.endswith(".pyc") and BYTECODE in file.path)]
    if len(files) <= _FEW:
        return files
    marks = [present[path] for mark in MARKS.get(name, ()) if (path := f"{cache}/{mark}") in present]
    # Only Node's package managers write their mark last.
    installed_ns = max(map(changed_ns, marks)) if marks and name == "node_modules" else None
    return [file for file in files if _was_edited(file, installed_ns)]


def _was_edited(file: ChangedFile, installed_ns: int | None) -> bool:
    if installed_ns is None or not (file.new and file.new.stamp):
        return file.old is not None
    return changed_ns(file.new) > installed_ns


def _top_folder(path: str) -> str:
    names = path.split("/")[:-1]
    top = "/".join(names[: 4 if path.startswith("/") else 1])
    return f"{printable(top)}/" if top else "the top folder"


def _count_lines(groups: dict[str, list[ChangedFile]]) -> list[str]:
    listed = list(groups.items())
    if len(listed) > MAX_GROUPS:
        rest = [file for _, files in listed[MAX_GROUPS:] for file in files]
        listed[MAX_GROUPS:] = [("other folders", rest)]
    lines = []
    for place, files in listed:
        verbs = Counter(file.verb for file in files)
        lines.append(f"and in {place}: " + ", ".join(f"{number:,} {verb}" for verb, number in verbs.items()))
    return lines
