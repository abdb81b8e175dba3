"""Lists a folder in which commands may be running, and hands on the content that is new. All calls block.

No link is followed. A file whose stamp is unchanged is not read.
"""

import errno
import os
import re
import stat
import time
from collections.abc import Callable, Container, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from bot.workspace.folder import AS_FOLDER
from bot.workspace.guards import PLACEHOLDER_MODE
from bot.workspace.halting import Check
from bot.workspace.pack import Extent, find_extents, in_pieces
from bot.workspace.scan import MAX_ENTRIES, stamp, tick_of, wait_until_settled
from bot.workspace.shelving.bundles import digest_of
from bot.workspace.shelving.listing import Chunk, Entry, Listing
from bot.workspace.shelving.origin import Origin

_MAX_PATHS = 3 * MAX_ENTRIES  # a checkpoint takes that many of a thread's own, and as many again in caches
MAX_DEPTH = 2_500  # more than a path can name
_DEPTH_AT_A_TIME = 100  # each level takes a descriptor, and room on the stack
_SHORT_TAIL = 2**15  # it is sent again with what follows, so that a file which grows does not end up in crumbs
_TO_LIST = stat.S_IRUSR | stat.S_IXUSR
_AS_FILE = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_CHANGED_MEANWHILE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EINVAL, errno.ENXIO, errno.EISDIR)
_MAX_NS = 2**63 - 1
# Git writes a thing before what points to it, so a repository that is read in the opposite order lacks nothing.
_READ_LAST = {"packed-refs": 1, "objects": 2, "lfs": 3, "modules": 4}
# In a new pod no git is running that would remove one.
_GIT_LOCK = re.compile(r"/\.git/(.{1,255}/)?(index|HEAD|config|packed-refs|shallow|refs/.{1,255})\.lock$")


@dataclass(slots=True)
class Sight:
    """What a folder was seen to hold."""

    listing: Listing = field(default_factory=dict)
    stamps: dict[str, str] = field(default_factory=dict)  # on this disk, of the files that are as listed


class Reader:
    def __init__(
        self,
        root: Path,
        known: Sight,
        *,
        origin: Origin,
        former: dict[str, str],
        keep: Callable[[bytes, bytes], None] | None,
        check: Check,
    ) -> None:
        """`keep` is given each chunk's digest and content. Without it, a changed file is listed by its mode alone.

        `former` has the stamps that files had on earlier disks.
        """
        self.sight = Sight()
        self._root = root
        self._known = known
        self._origin = origin
        self._former = former
        self._keep = keep
        self._check = check
        self._linked: Listing = {}  # by stamp
        self._put_off: list[str] = []  # folders that are listed, but not yet what they hold
        self._began_ns = time.time_ns()
        self._was_still = True

    def read(self, name: str, *, leaving_out: Container[str] = ()) -> bool:
        """A file in the root, or what a folder there holds. Such a folder is not listed, and keeps its own mode.

        False if names came or went meanwhile, so that a file may have moved to a folder that was listed already.
        """
        self._was_still = True
        root = os.open(self._root, AS_FOLDER)
        try:
            if (self._root / name).is_dir():
                self._enter(name, name, root, leaving_out)
            else:
                self._visit(name, name, root)
        finally:
            os.close(root)
        while self._put_off:
            self._resume(self._put_off.pop())
        return self._was_still

    def read_appended(self, path: str, size: int) -> None:
        """The first `size` bytes of a file of the bot's own, in which what was read before has not changed."""
        known = self._known.listing.get(path)
        chunks = list(known.chunks or ()) if known and known.size <= size else []
        if chunks and chunks[-1][1] < _SHORT_TAIL and sum(chunks[-1][:2]) < size:
            chunks.pop()
        start = sum(chunks[-1][:2]) if chunks else 0
        with (self._root / path).open("rb") as file:
            chunks += self._chunks(file.fileno(), [(start, size - start)])
        self.sight.listing[path] = Entry(stat.S_IFREG | 0o644, size=size, chunks=tuple(chunks))

    def _resume(self, path: str) -> None:
        folder, _, name = path.rpartition("/")
        try:
            parent = open_stepwise(self._root, folder)
            try:
                with _unlocked(name, parent, os.lstat(name, dir_fd=parent), _TO_LIST):
                    self._enter(path, name, parent)
            finally:
                os.close(parent)
        except OSError as error:
            _raise_unless_changed(error, path)

    def _enter(self, path: str, name: str, parent: int, leaving_out: Container[str] = ()) -> None:
        self._check()
        if len(self.sight.listing) > _MAX_PATHS:
            raise OSError(errno.EFBIG, f"there are over {_MAX_PATHS:,} files", path)
        folder = os.open(name, AS_FOLDER, dir_fd=parent)
        try:
            for child in sorted(os.listdir(folder), key=_reading_order):  # noqa: PTH208
                if child not in leaving_out:
                    self._visit(f"{path}/{child}", child, folder)
            status = os.fstat(folder)
            changed_ns = min(status.st_mtime_ns, status.st_ctime_ns)  # a change of names sets both
            if changed_ns + tick_of(changed_ns) > self._began_ns:
                self._was_still = False
        finally:
            os.close(folder)

    def _visit(self, path: str, name: str, parent: int) -> None:
        try:
            status = os.lstat(name, dir_fd=parent)
            if stat.S_ISDIR(status.st_mode):
                self._visit_folder(path, name, parent, status)
            elif (present := stamp(status)) == self._known.stamps.get(path):
                self.sight.listing[path] = self._known.listing[path]
                self.sight.stamps[path] = present
            elif stat.S_ISLNK(status.st_mode):
                target = os.readlink(name, dir_fd=parent)
                self.sight.listing[path] = Entry(status.st_mode, _modified_ns(status), target=target)
            elif stat.S_ISFIFO(status.st_mode):
                self.sight.listing[path] = Entry(status.st_mode, _modified_ns(status))
            elif stat.S_ISREG(status.st_mode) and not _ends_with_its_pod(path, status):
                self._visit_file(path, name, parent, status)
        except OSError as error:
            _raise_unless_changed(error, path)

    def _visit_folder(self, path: str, name: str, parent: int, status: os.stat_result) -> None:
        depth = path.count("/")
        if depth > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"folders are nested over {MAX_DEPTH:,} deep", path)
        listing = self.sight.listing
        listing[path] = Entry(status.st_mode, _modified_ns(status))
        if depth % _DEPTH_AT_A_TIME == 0:
            self._put_off.append(path)
            return
        count = len(listing)
        with _unlocked(name, parent, status, _TO_LIST):
            self._enter(path, name, parent)
        if stat.S_IMODE(status.st_mode) == PLACEHOLDER_MODE and len(listing) == count:
            del listing[path]

    def _visit_file(self, path: str, name: str, parent: int, status: os.stat_result) -> None:
        self._check()
        if not self._keep:
            self.sight.listing[path] = Entry(status.st_mode)
            return
        with ExitStack() as stack:
            with _unlocked(name, parent, status, stat.S_IRUSR):
                file = os.open(name, _AS_FILE, dir_fd=parent)
                stack.callback(os.close, file)
            status = os.fstat(file)
            if not stat.S_ISREG(status.st_mode):
                return
            present = stamp(status)
            entry = self._linked.get(present) or self._read_file(path, file, status)
            if stamp(os.fstat(file)) != present:  # it is being written, and is read again by the next save
                self.sight.listing[path] = entry._replace(stamp="")
                return
        if status.st_nlink > 1:
            self._linked[present] = entry
        self.sight.listing[path] = entry
        self.sight.stamps[path] = present

    def _read_file(self, path: str, file: int, status: os.stat_result) -> Entry:
        wait_until_settled(status.st_ctime_ns)
        present = stamp(status)
        entry = Entry(status.st_mode, _modified_ns(status), status.st_size, self._former.get(present, present))
        if status.st_nlink == 1 and self._origin.has_content(path, file, status.st_size, self._check):
            original = self._origin.listing[path]
            is_untouched = (entry.mode, entry.modified_ns) == (original.mode, original.modified_ns)
            return original if is_untouched else entry._replace(chunks=None)
        return entry._replace(chunks=tuple(self._chunks(file, find_extents(file, status.st_size))))

    def _chunks(self, file: int, extents: list[Extent]) -> Iterator[Chunk]:
        assert self._keep
        for position, length in in_pieces(extents):
            self._check()
            data = os.pread(file, length, position)
            if not data:  # a running command has shortened it
                return
            digest = digest_of(data)
            self._keep(digest, data)
            yield position, len(data), digest


def open_stepwise(root: Path, folder: str) -> int:
    """Following no link. The path may be longer than the system takes in one call."""
    descriptor = os.open(root, AS_FOLDER)
    for step in filter(None, folder.split("/")):
        above = descriptor
        try:
            descriptor = os.open(step, AS_FOLDER, dir_fd=above)
        finally:
            os.close(above)
    return descriptor


def _reading_order(name: str) -> tuple[int, str]:
    return _READ_LAST.get(name, 0), name


def _ends_with_its_pod(path: str, status: os.stat_result) -> bool:
    is_git_lock = path.endswith(".lock") and _GIT_LOCK.search(path) is not None
    return is_git_lock or stat.S_IMODE(status.st_mode) == PLACEHOLDER_MODE


def _raise_unless_changed(error: OSError, path: str) -> None:
    if error.errno not in _CHANGED_MEANWHILE:
        error.filename = error.filename if "/" in str(error.filename) else path
        raise error


def _modified_ns(status: os.stat_result) -> int:
    return max(-_MAX_NS, min(status.st_mtime_ns, _MAX_NS))


@contextmanager
def _unlocked(name: str, parent: int, status: os.stat_result, needed: int) -> Iterator[None]:
    """Gives the owner back, for a moment, a right that a command has taken away."""
    if status.st_mode & needed == needed or os.geteuid() == 0:
        yield
        return
    # Through a descriptor, since a command could put a link in its place.
    held = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=parent)
    try:
        itself = Path(f"/proc/self/fd/{held}")
        mode = os.fstat(held).st_mode
        if stat.S_ISLNK(mode):
            raise OSError(errno.ELOOP, "it has become a link")
        itself.chmod(stat.S_IMODE(mode | needed))
        try:
            yield
        finally:
            if os.fstat(held).st_mode == mode | needed:  # unless a command has set another since
                itself.chmod(stat.S_IMODE(mode))
    finally:
        os.close(held)
