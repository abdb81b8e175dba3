"""Copies of a workspace, kept outside it, and the way back to one.

Contents are appended to one pack file. A checkpoint is a list of entries that gets its name in one step, so it is
whole or absent. A file whose stamp is unchanged is not read again. Git is never run. All calls block.
"""

import fcntl
import hashlib
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, Self

from bot.workspace.base import WorkspaceError
from bot.workspace.caches import is_cache
from bot.workspace.folder import Folder, is_under, open_regular, replace
from bot.workspace.guards import PLACEHOLDER_MODE
from bot.workspace.trees import Tree, TreeEntry, differing, load_tree, save_tree

MAX_BYTES = 16 * 2**30
MAX_ENTRIES = 1_000_000
CHUNK_BYTES = 2**20
_SECOND_NS = 10**9
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2 * _SECOND_NS  # for file systems that keep only whole seconds


class Checkpoints:
    def __init__(self, folder: Folder, store: Path, pack: BinaryIO) -> None:
        self._folder = folder
        self._store = store
        self._pack = pack
        self._first = store / "first"
        self._latest = store / "latest"  # the last scan, whether or not it was given a label
        self._protected = tuple(folder.protected())

    @classmethod
    @contextmanager
    def open(cls, folder: Folder, store: Path) -> Iterator[Self]:
        """The store, for one thread of one process at a time."""
        try:
            store.mkdir(parents=True, exist_ok=True)
            with (store / "pack").open("a+b") as pack:
                fcntl.flock(pack, fcntl.LOCK_EX)
                yield cls(folder, store, pack)
        except (OSError, EOFError) as error:
            raise WorkspaceError(f"The checkpoints in {store} cannot be used: {error}") from None

    def has(self, label: str) -> bool:
        return self._path(label).exists()

    def take(self, label: str) -> None:
        if not self.has(label):
            self.scan()
            self._label_latest(label)

    def first(self) -> Tree | None:
        return load_tree(self._first)

    def restore(self, label: str, backup: str) -> bool:
        """Whether the backup differs from what was restored."""
        wanted = load_tree(self._path(label))
        if wanted is None:
            raise WorkspaceError("There is no such checkpoint, so nothing was restored.")
        present = self.scan()
        self._label_latest(backup)
        paths = [path for path in differing(present, wanted) if not is_under(path, self._protected)]
        if paths:
            self._restore_paths(paths, present=present, wanted=wanted)
            return True
        # A restore that is repeated after a crash finds its work done, and its backup from the first time.
        backed_up = load_tree(self._path(backup)) or {}
        return bool(differing(backed_up, wanted))

    def scan(self) -> Tree:
        """The workspace as it is now, with every content in the pack."""
        known = load_tree(self._latest) or {}
        offsets = {entry.content: entry.offset for entry in known.values() if stat.S_ISREG(entry.mode)}
        pack_size = self._pack.seek(0, os.SEEK_END)
        tree: Tree = {}
        total_bytes = 0
        for path, parent, item in self._folder.walk(".", skip=is_cache):
            try:
                status = item.stat(follow_symlinks=False)
                total_bytes += status.st_size
                if total_bytes > MAX_BYTES or len(tree) >= MAX_ENTRIES:
                    raise OSError(0, f"the workspace is past {MAX_BYTES >> 30} GiB or {MAX_ENTRIES:,} files")
                if stat.S_IMODE(status.st_mode) == PLACEHOLDER_MODE and is_under(path, self._protected):
                    continue
                if stat.S_ISREG(status.st_mode):
                    unchanged = path in known and known[path].stamp == _stamp(status)
                    tree[path] = known[path] if unchanged else self._copy(item.name, parent, offsets)
                elif stat.S_ISLNK(status.st_mode):
                    tree[path] = TreeEntry(status.st_mode, content=os.readlink(item.name, dir_fd=parent))
                elif stat.S_ISDIR(status.st_mode):
                    tree[path] = TreeEntry(status.st_mode)
            except FileNotFoundError:
                continue  # a running command removed it
            except OSError as error:
                self._pack.truncate(pack_size)
                raise WorkspaceError(f"Cannot checkpoint {path}: {error.strerror}.") from None
        if self._pack.tell() > pack_size:
            self._pack.flush()
            os.fsync(self._pack.fileno())
        if tree != known or not self._latest.exists():
            save_tree(tree, self._latest)
        return tree

    def chunks(self, entry: TreeEntry) -> Iterator[bytes]:
        """A file's content. Damage is raised only after the last chunk."""
        digest = hashlib.sha256()
        for done in range(0, entry.size, CHUNK_BYTES):
            length = min(CHUNK_BYTES, entry.size - done)
            chunk = os.pread(self._pack.fileno(), length, entry.offset + done)
            digest.update(chunk)
            yield chunk
        if digest.hexdigest() != entry.content:
            raise WorkspaceError(f"The checkpoints in {self._store} are damaged.")

    def _copy(self, name: str, parent: int, offsets: dict[str, int]) -> TreeEntry:
        """Appends a file to the pack, unless `offsets` shows that its content is there already."""
        digest = hashlib.sha256()
        start = self._pack.tell()
        with open_regular(name, parent) as file:
            status = os.fstat(file.fileno())
            stamp = _stamp(status) if _has_settled(status) else ""
            for done in range(0, status.st_size, CHUNK_BYTES):
                chunk = file.read(min(CHUNK_BYTES, status.st_size - done))
                digest.update(chunk)
                self._pack.write(chunk)
        size = self._pack.tell() - start
        content = digest.hexdigest()
        offset = offsets.setdefault(content, start)
        if offset != start:
            self._pack.truncate(start)
            self._pack.seek(start)
        return TreeEntry(status.st_mode, content=content, offset=offset, size=size, stamp=stamp)

    def _restore_paths(self, paths: list[str], *, present: Tree, wanted: Tree) -> None:
        parents = {path.rpartition("/")[0] for path in paths}
        touched = parents | set(paths)
        # Nothing can be changed in a read-only folder, so folders are opened up first and get their modes last.
        for path, entry in present.items():
            if path in touched and stat.S_ISDIR(entry.mode):
                self._set_folder_mode(path, entry.mode | stat.S_IRWXU)
        for path in reversed(paths):
            if path not in wanted:
                self._remove(path, present[path])
        for path in paths:
            if path in wanted:
                self._put(path, wanted[path])
        for path, entry in reversed(wanted.items()):
            if path in touched and stat.S_ISDIR(entry.mode):
                self._set_folder_mode(path, entry.mode)

    def _remove(self, path: str, entry: TreeEntry) -> None:
        with self._folder.locate(path, follow=False) as (parent, name, _):
            if stat.S_ISDIR(entry.mode):
                with suppress(OSError):  # it still holds a cache
                    os.rmdir(name, dir_fd=parent)
            else:
                os.unlink(name, dir_fd=parent)

    def _put(self, path: str, entry: TreeEntry) -> None:
        with self._folder.locate(path, follow=False) as (parent, name, _):
            with suppress(FileNotFoundError):
                folder_is_there = stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode)
                if folder_is_there and stat.S_ISDIR(entry.mode):
                    return
                if folder_is_there:
                    shutil.rmtree(name, dir_fd=parent)
                elif not stat.S_ISREG(entry.mode):  # a file takes the place of what is there in one step
                    os.unlink(name, dir_fd=parent)
            if stat.S_ISDIR(entry.mode):
                os.mkdir(name, dir_fd=parent)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(entry.content, name, dir_fd=parent)
            else:
                replace(name, parent, self.chunks(entry), entry.mode & 0o777)

    def _set_folder_mode(self, path: str, mode: int) -> None:
        # `locate` opens the parent of what it is given, so any name inside the folder opens the folder itself.
        with self._folder.locate(f"{path}/-", follow=False) as inside:
            os.fchmod(inside.parent, stat.S_IMODE(mode))

    def _path(self, label: str) -> Path:
        return self._store / hashlib.sha256(label.encode()).hexdigest()

    def _label_latest(self, label: str) -> None:
        """Keep the last scan under this label, unless the label is taken."""
        for path in (self._first, self._path(label)):
            with suppress(FileExistsError):
                path.hardlink_to(self._latest)


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mode} {status.st_mtime_ns} {status.st_ctime_ns}"


def _has_settled(status: os.stat_result) -> bool:
    """Until the file system's clock has ticked, a second write would leave the stamp as it is."""
    has_fractions = status.st_ctime_ns % _SECOND_NS != 0
    tick = _FINE_TICK_NS if has_fractions else _COARSE_TICK_NS
    return time.time_ns() - status.st_ctime_ns > tick
