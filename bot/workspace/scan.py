"""Lists all that a thread's commands can change. A file whose stamp is unchanged is not read. All calls block."""

import errno
import json
import os
import stat
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import islice
from pathlib import Path

from bot.workspace.areas import TMP, Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.caches import CacheFinder
from bot.workspace.folder import AS_FOLDER, MAX_DEPTH, is_under, open_regular
from bot.workspace.guards import PLACEHOLDER_MODE
from bot.workspace.halting import Check
from bot.workspace.pack import Pack
from bot.workspace.trees import CACHE, UNREAD, Tree, TreeEntry

MAX_ENTRIES = 1_000_000
_STAMPS_PER_LINE = 1000
_SECOND_NS = 10**9
_FINE_TICK_NS = 20_000_000
_COARSE_TICK_NS = 2 * _SECOND_NS  # for file systems that keep only whole seconds


class Scan(ABC):
    def __init__(self, areas: Areas, pack: Pack, known: Tree, check: Check) -> None:
        self._areas = areas
        self._pack = pack
        self._known = known
        self._check = check
        self._caches = CacheFinder(areas.files)
        self._protected = tuple(areas.files.protected())
        self._former = _load_former_stamps(areas.former_stamps)
        self._tree: Tree = {}
        self._cached_count = 0
        self._last_change_ns = 0

    def run(self) -> Tree:
        for prefix, folder in self._areas.by_prefix().items():
            in_cache = self._is_cache(prefix.rstrip("/"), -1)
            if prefix:
                self._tree[prefix.rstrip("/")] = TreeEntry(stat.S_IFDIR, remark=CACHE if in_cache else "")
            try:
                self._unlock(str(folder.root), None, folder.root.lstat())
                self._enter(str(folder.root), None, prefix, in_cache=in_cache)
            except FileNotFoundError:
                continue
            except OSError as error:
                raise WorkspaceError(f"Cannot read {folder.inside}: {error.strerror}.") from None
        if self._former:
            brought = {path: entry for path, entry in self._tree.items() if entry.stamp in self._former}
            self._tree |= {path: entry._replace(stamp=self._former[entry.stamp]) for path, entry in brought.items()}
        return self._tree

    @abstractmethod
    def _read(self, path: str, name: str, parent: int, entry: TreeEntry, *, in_cache: bool) -> TreeEntry:
        """For a file that is new or has changed."""

    @abstractmethod
    def _give_up(self, path: str, error: OSError, *, in_cache: bool) -> None:
        """If this returns, the path is listed without what it holds."""

    def _unlock(self, name: str, parent: int | None, status: os.stat_result) -> os.stat_result:
        return status

    def _is_cache(self, path: str, parent: int) -> bool:
        return path == TMP or self._caches.is_cache(path, parent)

    def _is_too_many(self, path: str, *, in_cache: bool) -> bool:
        return (self._cached_count if in_cache else len(self._tree) - self._cached_count) >= MAX_ENTRIES

    def _enter(self, name: str, parent: int | None, prefix: str, *, in_cache: bool) -> None:
        hidden = self._areas.files.hidden
        folder = os.open(name, AS_FOLDER, dir_fd=parent)
        try:
            for child in sorted(os.listdir(folder)):  # noqa: PTH208
                self._check()
                if hidden and is_under(prefix + child, hidden):
                    continue
                with suppress(FileNotFoundError):  # a running command removed it
                    self._visit(prefix + child, child, folder, in_cache=in_cache)
        finally:
            os.close(folder)

    def _visit(self, path: str, name: str, parent: int, *, in_cache: bool) -> None:
        status = os.lstat(name, dir_fd=parent)
        if stat.S_IMODE(status.st_mode) == PLACEHOLDER_MODE and is_under(path, self._protected):
            return
        self._cached_count += in_cache
        known = self._known.get(path)
        present = stamp(status)
        # What was only stamped as part of a cache has to be read once it is no longer in one.
        if known and known.stamp == self._former.get(present, present) and known.content:
            self._tree[path] = known
            return
        try:
            status = self._unlock(name, parent, status)
            if stat.S_ISDIR(status.st_mode):
                self._visit_folder(path, name, parent, status, in_cache=in_cache)
            elif stat.S_ISLNK(status.st_mode):
                self._tree[path] = TreeEntry(status.st_mode, content=os.readlink(name, dir_fd=parent))
            elif stat.S_ISREG(status.st_mode):
                self._last_change_ns = max(self._last_change_ns, status.st_ctime_ns)
                self._tree[path] = self._read(path, name, parent, unkept(status), in_cache=in_cache)
            else:
                self._tree[path] = TreeEntry(status.st_mode, offset=-1)
        except FileNotFoundError:
            raise
        except OSError as error:
            self._give_up(path, error, in_cache=in_cache)
            self._tree[path] = unkept(status)._replace(remark=UNREAD if stat.S_ISDIR(status.st_mode) else "")

    def _visit_folder(self, path: str, name: str, parent: int, status: os.stat_result, *, in_cache: bool) -> None:
        if path.count("/") >= MAX_DEPTH:
            raise OSError(errno.ELOOP, f"folders are nested over {MAX_DEPTH} deep")
        if self._is_too_many(path, in_cache=in_cache):
            raise OSError(errno.EFBIG, f"the workspace is past {MAX_ENTRIES:,} files")
        is_cache = not in_cache and self._is_cache(path, parent)
        self._tree[path] = TreeEntry(status.st_mode, remark=CACHE if is_cache else "")
        self._enter(name, parent, f"{path}/", in_cache=in_cache or is_cache)


class Keeping(Scan):
    """Stores every file but those of caches, which it only stamps unless the project's edition has them."""

    def __init__(self, areas: Areas, pack: Pack, known: Tree, check: Check, *, edition: Tree | None = None) -> None:
        super().__init__(areas, pack, known, check)
        self._edition = edition or {}

    def run(self) -> Tree:
        tree = super().run()
        wait_until_settled(self._last_change_ns)
        return tree

    def _read(self, path: str, name: str, parent: int, entry: TreeEntry, *, in_cache: bool) -> TreeEntry:
        if not in_cache:
            return read_file(name, parent, self._pack.add)
        before = self._edition.get(path)
        if before and before.is_kept and before.size == entry.size:  # as after an undo, which gives it a new stamp
            read = read_file(name, parent, self._pack.identify)
            if read.content == before.content:
                return read._replace(offset=before.offset, shared=True)
        return entry

    def _give_up(self, path: str, error: OSError, *, in_cache: bool) -> None:
        if not in_cache:
            raise WorkspaceError(f"Cannot checkpoint {path[:200]}: {error.strerror}.") from None


class KeepingAll(Keeping):
    def _is_cache(self, path: str, parent: int) -> bool:
        return False


class Comparing(Scan):
    """Stores nothing, and reads only the files that may still be as `reference` has them."""

    def __init__(self, areas: Areas, pack: Pack, known: Tree, check: Check, *, reference: Tree) -> None:
        super().__init__(areas, pack, known, check)
        self._reference = reference

    def _read(self, path: str, name: str, parent: int, entry: TreeEntry, *, in_cache: bool) -> TreeEntry:
        before = self._reference.get(path)
        if before is None or not before.content or before.size != entry.size:
            return entry
        entry = read_file(name, parent, self._pack.identify)
        if entry.content == before.content:
            return entry._replace(offset=before.offset, shared=before.shared)
        return entry

    def _give_up(self, path: str, error: OSError, *, in_cache: bool) -> None:
        pass

    def _is_too_many(self, path: str, *, in_cache: bool) -> bool:
        return path not in self._reference and super()._is_too_many(path, in_cache=in_cache)


class Unlocking(Comparing):
    """Gives the owner back the right to read, which a command can take away. Only for when no command runs."""

    def _unlock(self, name: str, parent: int | None, status: os.stat_result) -> os.stat_result:
        needed = stat.S_IRUSR | stat.S_IXUSR if stat.S_ISDIR(status.st_mode) else stat.S_IRUSR
        if status.st_mode & needed == needed or stat.S_ISLNK(status.st_mode) or os.geteuid() == 0:
            return status
        os.chmod(name, stat.S_IMODE(status.st_mode) | needed, dir_fd=parent)
        return os.lstat(name, dir_fd=parent)


def read_file(name: str, parent: int, read: Callable[[int, TreeEntry], TreeEntry]) -> TreeEntry:
    with open_regular(name, parent) as file:
        status = os.fstat(file.fileno())
        entry = unkept(status)
        if _time_to_settle(status.st_ctime_ns):
            entry = entry._replace(stamp="")
        return read(file.fileno(), entry)


def unkept(status: os.stat_result) -> TreeEntry:
    return TreeEntry(status.st_mode, "", -1, status.st_size, stamp(status), status.st_mtime_ns)


def stamp(status: os.stat_result) -> str:
    return f"{status.st_ino} {status.st_size} {status.st_mode} {status.st_mtime_ns} {status.st_ctime_ns}"


def save_former_stamps(former: dict[str, str], path: Path) -> None:
    """By their present ones. No file keeps its stamp on a new disk, and a cache's files are known by nothing else."""
    pairs = iter(former.items())
    with path.open("w") as file:
        while some := dict(islice(pairs, _STAMPS_PER_LINE)):
            file.write(json.dumps(some) + "\n")


def _load_former_stamps(path: Path) -> dict[str, str]:
    former: dict[str, str] = {}
    with suppress(FileNotFoundError), path.open() as lines:
        for line in lines:
            former |= json.loads(line)
    return former


def changed_ns(entry: TreeEntry) -> int:
    """When a file was last changed in any way, which no command can set. 0 if that is not known."""
    return int(entry.stamp.rpartition(" ")[2] or 0)


def wait_until_settled(change_ns: int) -> None:
    time.sleep(_time_to_settle(change_ns) / _SECOND_NS)


def _time_to_settle(change_ns: int) -> int:
    """Until the file system's clock has ticked, a second write would leave the stamp as it is."""
    tick = tick_of(change_ns)
    return min(tick, max(0, change_ns + tick - time.time_ns()))


def tick_of(change_ns: int) -> int:
    """By so much a time that the file system gave may be behind."""
    return _FINE_TICK_NS if change_ns % _SECOND_NS else _COARSE_TICK_NS
