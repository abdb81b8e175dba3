"""Making a thread's files what a checkpoint says, as far as it can, and saying how far that was. All calls block."""

import os
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import PurePosixPath

from bot.core.text import count
from bot.workspace.areas import ROOTS, TMP, Areas
from bot.workspace.base import OUTPUTS, SAVED, WorkspaceError
from bot.workspace.caches import BYTECODE, looks_like_cache
from bot.workspace.folder import is_under, printable, remove_at, replace
from bot.workspace.pack import Pack
from bot.workspace.trees import Snapshot, Tree, TreeEntry, caches_in, differing, outermost


class Restoration:
    def __init__(self, areas: Areas, pack: Pack, *, present: Tree, wanted: Snapshot) -> None:
        self._areas = areas
        self._pack = pack
        self._present = present
        self._wanted = wanted.tree
        self._left: dict[str, str] = {}  # for each path, why
        protected = tuple(areas.files.protected())
        paths = [path for path in differing(present, wanted.tree) if not is_under(path, (OUTPUTS,))]
        paths = [path for path in paths if path not in ROOTS]
        self._left |= {path: "protected" for path in paths if is_under(path, protected)}
        self._leave_what_holds(protected, paths)
        if not wanted.is_complete:
            self._leave_what_format_1_left_out(paths)
        self._leave_what_was_not_kept(paths)
        self.paths = [path for path in paths if outermost(path, self._left) is None]  # those to restore

    def _leave_what_holds(self, protected: tuple[str, ...], paths: list[str]) -> None:
        """A folder that would be removed whole."""
        holders = {str(folder) for path in protected for folder in PurePosixPath(path).parents}
        for path in holders.intersection(paths, self._present):
            present = self._present[path]
            wanted = self._wanted.get(path)
            if present.is_folder and (not wanted.is_folder if wanted else not present.is_kept):
                self._left[path] = "it holds a protected path"

    def _leave_what_format_1_left_out(self, paths: list[str]) -> None:
        why = "the checkpoint is from an earlier release, which left it out"
        for path in paths:
            if path.startswith("/"):
                if not self._present[path].is_folder:
                    self._left[outermost(path, ROOTS) or path] = why
            elif path.startswith(f"{SAVED}/") and path not in self._wanted and not outermost(path, self._left):
                self._left[path] = why
            elif path not in self._wanted and self._present[path].is_folder and not outermost(path, self._left):
                with self._areas.locate(path) as found:
                    if looks_like_cache(path, found.parent):
                        self._left[path] = why

    def _leave_what_was_not_kept(self, paths: list[str]) -> None:
        """A cache is put back exactly or not touched, since its maker would trust a mixture."""
        caches = caches_in(self._wanted)
        missing = [path for path in paths if path in self._wanted and not self._wanted[path].is_kept]
        for cache, number in Counter(outermost(path, caches) for path in missing).items():
            if cache:
                kind = "temporary files" if cache == TMP else "a cache, which its tool can make again"
                self._left[cache] = f"{kind}; {count(number, 'file')} changed or gone"
        self._left |= {path: "no copy of it was kept" for path in missing if not outermost(path, caches)}

    def left(self) -> tuple[str, ...]:
        """What is not as the checkpoint has it, each with the reason."""
        bytecode = [path for path in self._left if path.rpartition("/")[2] == BYTECODE]
        lines = [f"{printable(path)} ({why})" for path, why in self._left.items() if path not in bytecode]
        if bytecode:
            lines.append(f"{count(len(bytecode), f'{BYTECODE} folder')} (which Python makes again)")
        return tuple(lines)

    def carry_out(self) -> None:
        touched = {path.rpartition("/")[0] for path in self.paths} | set(self.paths)
        touched.difference_update(ROOTS)
        # Nothing can be changed in a read-only folder, so folders are opened up first and get their modes last.
        for folder in self._areas.by_prefix().values():
            with suppress(OSError):
                folder.root.chmod(stat.S_IMODE(folder.root.stat().st_mode) | stat.S_IRWXU)
        for path, entry in self._present.items():
            if path in touched and entry.is_folder:
                with suppress(WorkspaceError):  # what this keeps from working is reported
                    self._set_folder_mode(path, entry.mode | stat.S_IRWXU)
        for path in reversed(self.paths):
            if path not in self._wanted:
                with self._noting_failure(path):
                    self._remove(path)
        for path in self.paths:
            if path in self._wanted:
                with self._noting_failure(path):
                    self._put(path, self._wanted[path])
        for path, entry in reversed(self._wanted.items()):
            if path in touched and entry.is_folder:
                with self._noting_failure(path):
                    self._set_folder_mode(path, entry.mode)

    @contextmanager
    def _noting_failure(self, path: str) -> Iterator[None]:
        try:
            yield
        except WorkspaceError as error:
            if outermost(path, self._left) is None:
                self._left[path] = str(error).rpartition(": ")[2].rstrip(".")

    def _remove(self, path: str) -> None:
        entry = self._present[path]
        with self._areas.locate(path) as (parent, name, _):
            if not entry.is_folder or not entry.is_kept:
                remove_at(name, parent)
            else:
                with suppress(OSError):  # it holds something that is left
                    os.rmdir(name, dir_fd=parent)

    def _put(self, path: str, entry: TreeEntry) -> None:
        present = self._present.get(path)
        if present and present.is_folder and entry.is_folder:
            return
        with self._areas.locate(path) as (parent, name, _):
            # A file takes the place of another in one step.
            if present and (present.is_folder or not stat.S_ISREG(entry.mode)):
                remove_at(name, parent)
            if entry.is_folder:
                os.mkdir(name, dir_fd=parent)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(entry.content, name, dir_fd=parent)
            else:
                replace(name, parent, partial(self._pack.extract, entry), entry.mode & 0o777)

    def _set_folder_mode(self, path: str, mode: int) -> None:
        # `locate` opens the parent of what it is given, so any name inside the folder opens the folder itself.
        with self._areas.locate(f"{path}/-") as inside:
            if stat.S_IMODE(os.fstat(inside.parent).st_mode) != stat.S_IMODE(mode):
                os.fchmod(inside.parent, stat.S_IMODE(mode))
