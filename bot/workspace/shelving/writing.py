"""Makes a folder what a listing says, where no command can write. All calls block."""

import os
import secrets
import stat
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bot.workspace.copying import NEW_FILE
from bot.workspace.folder import remove_at
from bot.workspace.pack import write_at
from bot.workspace.reserve import require_room
from bot.workspace.scan import stamp, wait_until_settled
from bot.workspace.shelving.bundles import Bundles
from bot.workspace.shelving.listing import Entry, Listing, parent_of, top_of
from bot.workspace.shelving.origin import Origin, is_editions_stamp
from bot.workspace.shelving.parts import Transfer
from bot.workspace.shelving.reading import open_stepwise

_BLOCK_BYTES = 4096


class Writer:
    """For one use. Folders directly in the root are filled in place."""

    def __init__(self, root: Path, bundles: Bundles, origin: Origin, transfer: Transfer) -> None:
        self.stamps: dict[str, str] = {}  # of the files that it has written
        self._root = root
        self._bundles = bundles
        self._origin = origin
        self._transfer = transfer
        self._open_folder: tuple[str, int] | None = None
        self._drafts: dict[str, str] = {}  # the name that a path has until all is written
        self._last_change_ns = 0

    def write(self, wanted: Listing, present: Listing) -> None:
        """Where something is present, programs may be reading it. They then see each file whole, in order of path."""
        paths = sorted(path for path, entry in wanted.items() if entry != present.get(path))
        require_room(self._root, sum(disk_size(wanted[path]) for path in paths))
        folders = [path for path in paths if wanted[path].is_folder]
        others = {path: wanted[path] for path in paths if not wanted[path].is_folder}
        if present:
            token = secrets.token_hex(8)
            self._drafts = {path: f"tmp_{token}_{number}" for number, path in enumerate(others)}
        with self._closing():
            for top in {top_of(path) for path in paths if "/" in path}:
                (self._root / top).mkdir(exist_ok=True)
            for path in folders:
                self._make_folder(path, present.get(path))
            self._write_others(others)
            for path in self._drafts:
                self._put_in_place(path, present.get(path))
            for path in sorted(present.keys() - wanted.keys()):
                above = wanted.get(parent_of(path))
                if above.is_folder if above else path.count("/") <= 1:
                    remove_at(*self._locate(path))
            for path in reversed(folders):
                self._finish_by_name(path, wanted[path])
        wait_until_settled(self._last_change_ns)

    def extend(self, path: str, wanted: Entry, present: Entry | None) -> None:
        """For a file that only grows. It is written where it lies."""
        held = set(present.chunks or ()) if present else set()
        positions: dict[bytes, list[int]] = {}
        for chunk in wanted.chunks or ():
            if chunk not in held:
                positions.setdefault(chunk[2], []).append(chunk[0])
        file = os.open(self._root / path, os.O_WRONLY | os.O_CREAT, 0o644)
        try:
            for digest, data in self._bundles.read(positions, self._transfer):
                for position in positions[digest]:
                    require_room(file, len(data), written=position)
                    write_at(file, data, position)
            os.ftruncate(file, wanted.size)
        finally:
            os.close(file)

    def _make_folder(self, path: str, present: Entry | None) -> None:
        name, parent = self._locate(path)
        if present and present.is_folder:
            os.chmod(name, stat.S_IRWXU, dir_fd=parent)
            return
        if present:
            remove_at(name, parent)
        os.mkdir(name, stat.S_IRWXU, dir_fd=parent)

    def _write_others(self, entries: Listing) -> None:
        files: Listing = {}
        firsts: dict[tuple[str, Entry], str] = {}
        links: dict[str, str] = {}  # each further name of a file, with its first
        for path, entry in entries.items():
            if not stat.S_ISREG(entry.mode):
                self._make_special(path, entry)
            elif _may_be_linked(entry) and firsts.setdefault((top_of(path), entry), path) != path:
                links[path] = firsts[top_of(path), entry]
            else:
                files[path] = entry
        self._copy_from_edition({path: entry for path, entry in files.items() if entry.chunks is None})
        self._fill({path: entry for path, entry in files.items() if entry.chunks is not None})
        for path, first in links.items():
            self._link(path, first)
        for path in {*links, *links.values()}:  # each link has changed the stamp
            name, parent = self._locate_draft(path)
            self._note(path, os.lstat(name, dir_fd=parent))

    def _make_special(self, path: str, entry: Entry) -> None:
        name, parent = self._locate_draft(path)
        if stat.S_ISLNK(entry.mode):
            os.symlink(entry.target, name, dir_fd=parent)
        else:
            os.mkfifo(name, dir_fd=parent)
        self._finish_by_name(path, entry)

    def _copy_from_edition(self, files: Listing) -> None:
        if not files:
            return
        with self._origin.pack(self._transfer.check) as pack:
            for path, entry in files.items():
                with self._opened(path, NEW_FILE) as file:
                    pack.copy_to(self._origin.sources[path], file)
                    self._finish_file(path, file, entry)

    def _fill(self, files: Listing) -> None:
        """Bundle by bundle, so that each is fetched once and few are in memory."""
        uses: dict[bytes, list[tuple[str, int, int]]] = {}
        for path, entry in files.items():
            for position, length, digest in entry.chunks or ():
                uses.setdefault(digest, []).append((path, position, length))
            if not entry.chunks:
                with self._opened(path, NEW_FILE) as file:
                    self._finish_file(path, file, entry)
        written: Counter[str] = Counter()
        for digest, data in self._bundles.read(uses, self._transfer):
            for path, position, length in uses[digest]:
                self._transfer.check()
                with self._opened(path, os.O_WRONLY | os.O_NOFOLLOW if written[path] else NEW_FILE) as file:
                    write_at(file, data[:length], position)
                    written[path] += 1
                    if written[path] == len(files[path].chunks or ()):
                        self._finish_file(path, file, files[path])

    def _link(self, path: str, first: str) -> None:
        with ExitStack() as stack:
            first_name, first_parent = self._locate_draft(first)
            first_parent = os.dup(first_parent)
            stack.callback(os.close, first_parent)
            name, parent = self._locate_draft(path)
            os.link(first_name, name, src_dir_fd=first_parent, dst_dir_fd=parent, follow_symlinks=False)

    def _put_in_place(self, path: str, present: Entry | None) -> None:
        name, parent = self._locate(path)
        if present and present.is_folder:
            remove_at(name, parent)
        os.rename(self._drafts[path], name, src_dir_fd=parent, dst_dir_fd=parent)
        if path in self.stamps:
            self._note(path, os.lstat(name, dir_fd=parent))

    def _finish_file(self, path: str, file: int, entry: Entry) -> None:
        if entry.chunks is not None and _stored_size(entry) != entry.size:
            os.ftruncate(file, entry.size)
        os.fchmod(file, stat.S_IMODE(entry.mode))
        if entry.modified_ns is not None:
            os.utime(file, ns=(entry.modified_ns, entry.modified_ns))
        self._note(path, os.fstat(file))

    def _finish_by_name(self, path: str, entry: Entry) -> None:
        name, parent = self._locate_draft(path)
        if entry.modified_ns is not None:
            os.utime(name, ns=(entry.modified_ns, entry.modified_ns), dir_fd=parent, follow_symlinks=False)
        if not stat.S_ISLNK(entry.mode):
            os.chmod(name, stat.S_IMODE(entry.mode), dir_fd=parent)

    def _note(self, path: str, status: os.stat_result) -> None:
        self.stamps[path] = stamp(status)
        self._last_change_ns = max(self._last_change_ns, status.st_ctime_ns)

    @contextmanager
    def _opened(self, path: str, flags: int) -> Iterator[int]:
        name, parent = self._locate_draft(path)
        file = os.open(name, flags, 0o600, dir_fd=parent)
        try:
            yield file
        finally:
            os.close(file)

    def _locate_draft(self, path: str) -> tuple[str, int]:
        name, parent = self._locate(path)
        return self._drafts.get(path, name), parent

    def _locate(self, path: str) -> tuple[str, int]:
        """Its name, and its folder, which is open until the next call."""
        folder, _, name = path.rpartition("/")
        if not self._open_folder or self._open_folder[0] != folder:
            self._close_folder()
            self._open_folder = (folder, open_stepwise(self._root, folder))
        return name, self._open_folder[1]

    def _close_folder(self) -> None:
        if self._open_folder:
            os.close(self._open_folder[1])
            self._open_folder = None

    @contextmanager
    def _closing(self) -> Iterator[None]:
        try:
            yield
        except BaseException:
            for path in self._drafts:
                with suppress(OSError):
                    remove_at(*self._locate_draft(path))
            raise
        finally:
            self._close_folder()


def disk_size(entry: Entry) -> int:
    """The most that writing it takes, unless its content is the edition's."""
    return max(_BLOCK_BYTES, sum(max(length, _BLOCK_BYTES) for _, length, _ in entry.chunks or ()))


def _may_be_linked(entry: Entry) -> bool:
    return bool(entry.stamp) and not is_editions_stamp(entry.stamp) and entry.chunks is not None


def _stored_size(entry: Entry) -> int:
    return sum(length for _, length, _ in entry.chunks or ())
