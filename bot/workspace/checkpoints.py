"""Copies of a workspace, kept outside it, and the way back to one.

Contents are appended to one pack file. A checkpoint is a list of entries that gets its name in one step, so it is
whole or absent. A file whose stamp is unchanged is not read again. Git is never run. All calls block.
"""

import fcntl
import gzip
import hashlib
import json
import os
import shutil
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bot.workspace.base import SAVED, WorkspaceError
from bot.workspace.folder import Folder, is_under, open_regular, replace
from bot.workspace.guards import PLACEHOLDER

MAX_BYTES = 16 * 2**30
MAX_ENTRIES = 1_000_000
CHUNK = 2**20
CACHES = {".venv", "node_modules", "__pycache__", ".mypy_cache", ".pytest_cache", ".ruff_cache", ".tox"}
MARKED_CACHES = {"target": "CACHEDIR.TAG", "venv": "pyvenv.cfg"}  # names that sources have too


class Entry(NamedTuple):
    mode: int
    content: str = ""  # a file's digest or a link's target
    offset: int = 0
    size: int = 0
    stamp: str = ""


Tree = dict[str, Entry]  # parents come before what they hold


def is_cache(relative: str, parent: int) -> bool:
    name = relative.rpartition("/")[2]
    if "/.git/" in f"/{relative}":  # a branch may have a cache's name
        return False
    if name in MARKED_CACHES:
        return os.access(f"{name}/{MARKED_CACHES[name]}", os.F_OK, dir_fd=parent)
    return name in CACHES or relative == SAVED


def differing(old: Tree, new: Tree) -> list[str]:
    """The paths that differ in kind, mode or content, the new tree's first and in its order."""
    changed = [path for path, entry in new.items() if path not in old or old[path][:2] != entry[:2]]
    return changed + [path for path in old if path not in new]


class Checkpoints:
    def __init__(self, folder: Folder, store: Path, pack: BinaryIO) -> None:
        self._folder, self._store, self._pack = folder, store, pack
        self._protected = tuple(folder.protected())

    @classmethod
    @contextmanager
    def open(cls, folder: Folder, store: Path) -> Iterator["Checkpoints"]:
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
            self._name_latest(label)

    def first(self) -> Tree | None:
        return self._load(self._store / "first")

    def restore(self, label: str, backup: str) -> bool:
        """Whether the backup differs from what was restored."""
        wanted = self._load(self._path(label))
        if wanted is None:
            raise WorkspaceError("There is no such checkpoint, so nothing was restored.")
        present = self.scan()
        self._name_latest(backup)
        paths = [path for path in differing(present, wanted) if not is_under(path, self._protected)]
        folders = {path.rpartition("/")[0] for path in paths} | set(paths)
        for path, entry in present.items():
            if path in folders and stat.S_ISDIR(entry.mode):
                self._set_mode(path, entry.mode | stat.S_IRWXU)
        for path in reversed(paths):
            if path not in wanted:
                self._remove(path, present[path])
        for path in paths:
            if path in wanted:
                self._put(path, wanted[path])
        for path, entry in reversed(wanted.items()):
            if path in folders and stat.S_ISDIR(entry.mode):
                self._set_mode(path, entry.mode)
        return bool(paths or differing(self._load(self._path(backup)) or {}, wanted))

    def scan(self) -> Tree:
        """The workspace as it is now, with every content in the pack."""
        known = self._load(self._store / "latest") or {}
        offsets = {entry.content: entry.offset for entry in known.values() if stat.S_ISREG(entry.mode)}
        tree: Tree = {}
        total, stored = 0, self._pack.seek(0, os.SEEK_END)
        for path, parent, item in self._folder.walk(".", is_cache):
            try:
                status = item.stat(follow_symlinks=False)
                if (total := total + status.st_size) > MAX_BYTES or len(tree) >= MAX_ENTRIES:
                    raise OSError(0, f"the workspace is past {MAX_BYTES >> 30} GiB or {MAX_ENTRIES:,} files")
                if stat.S_IMODE(status.st_mode) == PLACEHOLDER and is_under(path, self._protected):
                    continue
                if stat.S_ISREG(status.st_mode):
                    unchanged = path in known and known[path].stamp == _stamp(status)
                    tree[path] = known[path] if unchanged else self._copy(item.name, parent, offsets)
                elif stat.S_ISLNK(status.st_mode):
                    tree[path] = Entry(status.st_mode, os.readlink(item.name, dir_fd=parent))
                elif stat.S_ISDIR(status.st_mode):
                    tree[path] = Entry(status.st_mode)
            except FileNotFoundError:
                continue  # a running command removed it
            except OSError as error:
                self._pack.truncate(stored)
                raise WorkspaceError(f"Cannot checkpoint {path}: {error.strerror}.") from None
        if self._pack.tell() > stored:
            self._pack.flush()
            os.fsync(self._pack.fileno())
        if tree != known or not (self._store / "latest").exists():
            self._write_latest(tree)
        return tree

    def chunks(self, entry: Entry) -> Iterator[bytes]:
        digest = hashlib.sha256()
        for start in range(0, entry.size, CHUNK):
            digest.update(chunk := os.pread(self._pack.fileno(), min(CHUNK, entry.size - start), entry.offset + start))
            yield chunk
        if digest.hexdigest() != entry.content:
            raise WorkspaceError(f"The checkpoints in {self._store} are damaged.")

    def _copy(self, name: str, parent: int, offsets: dict[str, int]) -> Entry:
        digest, start = hashlib.sha256(), self._pack.tell()
        with open_regular(name, parent) as file:
            status = os.fstat(file.fileno())
            # A second write within one tick of the file system's clock would leave the stamp as it is.
            tick = 20_000_000 if status.st_ctime_ns % 10**9 else 2 * 10**9
            settled = time.time_ns() - status.st_ctime_ns > tick
            for done in range(0, status.st_size, CHUNK):
                digest.update(chunk := file.read(min(CHUNK, status.st_size - done)))
                self._pack.write(chunk)
        size, content = self._pack.tell() - start, digest.hexdigest()
        if offsets.setdefault(content, start) != start:
            self._pack.seek(self._pack.truncate(start))
        return Entry(status.st_mode, content, offsets[content], size, _stamp(status) if settled else "")

    def _remove(self, path: str, entry: Entry) -> None:
        with self._folder.locate(path, follow=False) as (parent, name, _):
            if not stat.S_ISDIR(entry.mode):
                os.unlink(name, dir_fd=parent)
            else:
                with suppress(OSError):  # it still holds a cache
                    os.rmdir(name, dir_fd=parent)

    def _put(self, path: str, entry: Entry) -> None:
        with self._folder.locate(path, follow=False) as (parent, name, _):
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
                    if stat.S_ISDIR(entry.mode):
                        return
                    shutil.rmtree(name, dir_fd=parent)
                elif not stat.S_ISREG(entry.mode):
                    os.unlink(name, dir_fd=parent)
            if stat.S_ISDIR(entry.mode):
                os.mkdir(name, dir_fd=parent)
            elif stat.S_ISLNK(entry.mode):
                os.symlink(entry.content, name, dir_fd=parent)
            else:
                replace(name, parent, self.chunks(entry), entry.mode & 0o777)

    def _set_mode(self, path: str, mode: int) -> None:
        # `locate` opens the parent of what it is given, so any name inside the folder opens the folder itself.
        with self._folder.locate(f"{path}/-", follow=False) as (folder, _, _):
            os.fchmod(folder, stat.S_IMODE(mode))

    def _path(self, label: str) -> Path:
        return self._store / hashlib.sha256(label.encode()).hexdigest()

    def _name_latest(self, label: str) -> None:
        """Keep the last scan under this label, unless the label is taken."""
        for path in (self._store / "first", self._path(label)):
            with suppress(FileExistsError):
                path.hardlink_to(self._store / "latest")

    def _write_latest(self, tree: Tree) -> None:
        # In lines, since one call that encoded a large tree would hold the interpreter, and the event loop with it.
        rows = [(path, *entry) for path, entry in tree.items()]
        with (self._store / "draft").open("wb") as file:
            with gzip.open(file, "wt", compresslevel=1) as text:
                text.writelines(json.dumps(rows[start : start + 500]) + "\n" for start in range(0, len(rows), 500))
            if tree:
                file.flush()
                os.fsync(file.fileno())
        (self._store / "draft").replace(self._store / "latest")

    def _load(self, path: Path) -> Tree | None:
        if not path.exists():
            return None
        with gzip.open(path, "rt") as lines:
            return {row[0]: Entry(*row[1:]) for line in lines for row in json.loads(line)}


def _stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mode} {status.st_mtime_ns} {status.st_ctime_ns}"
