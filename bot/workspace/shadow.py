"""A stand-in for a folder in which a person saves protected files while a process runs.

A guard is a mount on a file, and comes off when an editor renames another file over it. So the process gets a copy of
the folder, whose guards no editor touches. Subfolders are mounted in it as they are. The other files are copied back
and forth as they change, so that the process can replace them as it likes. All calls block.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from threading import Event, Thread

from bot.workspace.base import WorkspaceError
from bot.workspace.folder import Folder, open_regular, remove_at, replace, scratch_folder, write_all
from bot.workspace.sandbox import Mount
from bot.workspace.scan import read_file, stamp, unkept
from bot.workspace.trees import Tree, TreeEntry, differing

SYNC_INTERVAL = 0.05
MAX_BYTES = 256 * 2**20


@contextmanager
def shadowed(mounts: Sequence[Mount], folder: Path, *, scratch: Path) -> Iterator[list[Mount]]:
    """`mounts`, which hold `folder` and its guards at their own paths, with a copy in the folder's place."""
    places = [Path(mount.place) for mount in mounts]
    guarded = {place.name for place in places if place.parent == folder}
    subfolders = [path for path in folder.iterdir() if path.name not in guarded and stat.S_ISDIR(path.lstat().st_mode)]
    mounted = (*guarded, *(path.name for path in subfolders))
    with scratch_folder(scratch) as copy:
        changed = [mount for mount in mounts if mount.place != str(folder)]
        changed.append(Mount(copy, writable=True, target=str(folder)))
        changed += [Mount(path, writable=True) for path in subfolders]
        with _kept_alike(_Pair(real=Folder(folder, str(folder), mounted), copy=Folder(copy, str(copy), mounted))):
            yield sorted(changed, key=lambda mount: mount.place.count("/"))


class _Pair:
    def __init__(self, *, real: Folder, copy: Folder) -> None:
        self._real = real
        self._copy = copy
        self._real_tree: Tree = {}
        self._copy_tree: Tree = {}

    def sync(self) -> None:
        """Where both have changed, the person's version wins."""
        real_tree = _look(self._real, self._real_tree)
        copy_tree = _look(self._copy, self._copy_tree)
        theirs = differing(self._real_tree, real_tree)
        ours = [path for path in differing(self._copy_tree, copy_tree) if path not in theirs]
        for path in theirs:
            _carry(path, source=self._real, source_tree=real_tree, target=self._copy, target_tree=copy_tree)
            self._note(path, real_tree, copy_tree)
        for path in ours:
            # Another process may be about to mount it, and a mount follows links.
            is_subfolder = "/" not in path and path in real_tree and real_tree[path].is_folder
            if not is_subfolder:
                _carry(path, source=self._copy, source_tree=copy_tree, target=self._real, target_tree=real_tree)
                self._note(path, real_tree, copy_tree)
        self._real_tree = real_tree
        self._copy_tree = copy_tree

    def _note(self, path: str, real_tree: Tree, copy_tree: Tree) -> None:
        """At once: if a later file fails, the next sync must not take this one for the person's edit."""
        for known, seen in ((self._real_tree, real_tree), (self._copy_tree, copy_tree)):
            if path in seen:
                known[path] = seen[path]
            else:
                known.pop(path, None)

    def too_large(self) -> list[str]:
        return [f"{self._real.root}/{path}" for path, entry in self._copy_tree.items() if entry.size > MAX_BYTES]


@contextmanager
def _kept_alike(pair: _Pair) -> Iterator[None]:
    done = Event()

    def keep_syncing() -> None:
        while not done.wait(SYNC_INTERVAL):
            with suppress(OSError, WorkspaceError):  # a file was changing just then
                pair.sync()

    pair.sync()
    syncing = Thread(target=keep_syncing, name="steerbot-shadow", daemon=True)
    syncing.start()
    try:
        yield
    finally:
        done.set()
        syncing.join()
        pair.sync()
    if paths := pair.too_large():
        raise WorkspaceError(f"{paths[0]} was not kept, since it is over {MAX_BYTES >> 20} MiB. Write it elsewhere.")


def _look(folder: Folder, known: Tree) -> Tree:
    tree = {}
    for path, parent, item in folder.walk(".", skip=lambda *_: False):
        with suppress(FileNotFoundError):
            status = item.stat(follow_symlinks=False)
            if path in known and known[path].stamp == stamp(status):
                tree[path] = known[path]
            elif status.st_size > MAX_BYTES:
                tree[path] = unkept(status)
            elif stat.S_ISREG(status.st_mode):
                tree[path] = read_file(item.name, parent, _with_digest)
            elif stat.S_ISLNK(status.st_mode):
                tree[path] = TreeEntry(status.st_mode, content=os.readlink(item.name, dir_fd=parent))
            elif stat.S_ISDIR(status.st_mode):
                tree[path] = TreeEntry(stat.S_IFDIR)
    return tree


def _with_digest(descriptor: int, entry: TreeEntry) -> TreeEntry:
    with os.fdopen(descriptor, "rb", closefd=False) as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return entry._replace(mode=stat.S_IFREG | entry.mode & 0o777, content=digest)


def _carry(path: str, *, source: Folder, source_tree: Tree, target: Folder, target_tree: Tree) -> None:
    entry = source_tree.get(path)
    old = target_tree.get(path)
    if entry is None:
        if old:
            del target_tree[path]
            with suppress(WorkspaceError), target.locate(path, follow=False) as (parent, name, _):  # it may be gone
                _remove(name, parent, old)
        return
    if entry.matches(old) or entry.size > MAX_BYTES:
        return
    with target.locate(path, writing=True, follow=False) as (parent, name, _):
        if old and (old.is_folder or not stat.S_ISREG(entry.mode)):
            _remove(name, parent, old)
        if entry.is_folder:
            os.mkdir(name, dir_fd=parent)
        elif stat.S_ISLNK(entry.mode):
            os.symlink(entry.content, name, dir_fd=parent)
        else:
            with source.locate(path, follow=False) as found, open_regular(found.name, found.parent) as file:
                replace(name, parent, partial(write_all, file), entry.mode & 0o777)
            # It may have changed since it was looked at, so both sides are known by what was copied.
            entry = source_tree[path] = read_file(name, parent, _with_digest)._replace(stamp="")
    target_tree[path] = entry


def _remove(name: str, parent: int, seen: TreeEntry) -> None:
    """Not a folder that has taken a file's place since it was seen."""
    if seen.is_folder:
        remove_at(name, parent)
    else:
        os.unlink(name, dir_fd=parent)
