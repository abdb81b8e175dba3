"""Which files a listing or a search covers, and what it leaves out. All calls block."""

import os
import stat
import time
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import accumulate

from bot.workspace.base import FileQuery, WorkspaceError
from bot.workspace.caches import BYTECODE, looks_like_cache
from bot.workspace.folder import AS_FOLDER, MAX_DEPTH, Folder, is_under
from bot.workspace.globs import IgnoreRules, file_filter

_MAX_IGNORE_BYTES = 2**17


@dataclass(frozen=True, slots=True)
class Listing:
    folder: str  # from the root, with its slash
    files: list[str]
    rules: IgnoreRules


@dataclass(slots=True)
class Survey:
    """Folders are judged as they are met, and files only when asked for, since a search needs few of them."""

    files: Folder
    query: FileQuery
    deadline: float
    shown_under: str = ""  # what stands before a path in the results
    start: str = ""  # as `Listing.folder`
    is_of_one_file: bool = False
    skipped_folders: list[str] = field(default_factory=list)
    skipped_files: list[str] = field(default_factory=list)
    _chosen: set[str] | None = None  # files and their folders; None is all

    def narrow_to(self, paths: set[str]) -> None:
        """From here on, only these files and the folders on the way to them are looked at."""
        self._chosen = set(paths)
        for folder in {path.rpartition("/")[0] for path in paths}:
            self._chosen.update(accumulate(f"{name}/" for name in folder.split("/")))

    def seconds_left(self) -> float:
        """Raises `TimeoutError` if there are none."""
        seconds = self.deadline - time.monotonic()
        if seconds <= 0:
            raise TimeoutError
        return seconds

    def listings(self) -> Iterator[Listing]:
        """The shallowest first."""
        with self.files.locate(self.query.path) as (parent, name, relative):
            is_folder = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
        if not is_folder:
            self.start = relative.removesuffix(name)
            self.is_of_one_file = True
            yield Listing(self.start, [name], IgnoreRules())
            return
        self.start = "" if relative == "." else f"{relative}/"
        rules = self._rules_above_start()
        waiting = deque([(self.start, rules or IgnoreRules())])
        while waiting:
            self.seconds_left()
            folder, inherited = waiting.popleft()
            if not self._is_chosen(folder):
                continue
            try:
                listing, subfolders = self._list(folder, inherited, obeys_rules=rules is not None)
            except WorkspaceError:  # it is unreadable, or a running command has removed it
                self.skipped_folders.append(folder)
                continue
            yield listing
            waiting += ((subfolder, listing.rules) for subfolder in subfolders)

    def paths(self, listings: Iterable[Listing]) -> Iterator[str]:
        """Those that match the glob and are not ignored."""
        is_wanted = None
        for listing in listings:
            is_wanted = is_wanted or file_filter(self.query.glob, roots=[self.files.inside], start=self.start)
            for name in listing.files:
                path = listing.folder + name
                if not self._is_chosen(path):
                    continue
                self.seconds_left()
                if not is_wanted(path) or is_under(path, self.files.hidden):
                    continue
                if listing.rules.ignores(listing.folder, name):
                    self.skipped_files.append(path)
                else:
                    yield path

    def _is_chosen(self, path: str) -> bool:
        return self._chosen is None or path in self._chosen

    def _rules_above_start(self) -> IgnoreRules | None:
        """None if none apply: whoever names an ignored folder wants what is in it."""
        if self.query.include_ignored:
            return None
        rules = self._with_rules_in(IgnoreRules(), "", ".git/info/exclude")
        folder = ""
        for name in self.start.split("/")[:-1]:
            rules = self._with_rules_in(rules, folder)
            if rules.ignores(folder, f"{name}/") or self._hides_all(f"{folder}{name}"):
                return None
            folder += f"{name}/"
        return rules

    def _hides_all(self, folder: str) -> bool:
        """As a `.gitignore` of `*` does, which tools leave in their own folders."""
        with suppress(WorkspaceError):
            return b"*" in self.files.read(f"{folder}/.gitignore", _MAX_IGNORE_BYTES).splitlines()
        return False

    def _with_rules_in(self, rules: IgnoreRules, folder: str, name: str = ".gitignore") -> IgnoreRules:
        with suppress(WorkspaceError):
            return rules.with_file(folder, os.fsdecode(self.files.read(folder + name, _MAX_IGNORE_BYTES)))
        return rules

    def _list(self, folder: str, rules: IgnoreRules, *, obeys_rules: bool) -> tuple[Listing, list[str]]:
        with self.files.locate(folder or ".", follow=False) as (parent, name, _):
            descriptor = os.open(name, AS_FOLDER, dir_fd=parent)
            try:
                with os.scandir(descriptor) as entries:
                    is_folder = {entry.name: entry.is_dir(follow_symlinks=False) for entry in entries}
                if obeys_rules and folder and ".git" in is_folder:  # another repository has its own rules
                    rules = IgnoreRules()
                if obeys_rules and ".gitignore" in is_folder:
                    rules = self._with_rules_in(rules, folder)
                names = sorted(is_folder.keys() - {".git"})
                subfolders = [
                    f"{folder}{each}/"
                    for each in names
                    if is_folder[each] and self._is_entered(folder, each, descriptor, rules)
                ]
            finally:
                os.close(descriptor)
        return Listing(folder, [each for each in names if not is_folder[each]], rules), subfolders

    def _is_entered(self, folder: str, name: str, parent: int, rules: IgnoreRules) -> bool:
        path = folder + name
        if is_under(path, self.files.hidden) or name == BYTECODE:
            return False
        is_cache = not self.query.include_ignored and looks_like_cache(path, parent)
        if is_cache or path.count("/") >= MAX_DEPTH or rules.ignores(folder, f"{name}/"):
            self.skipped_folders.append(f"{path}/")
            return False
        return True
