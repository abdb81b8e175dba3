"""The contents of checkpointed files, one after another in one file. A sparse file's holes are neither read nor
stored. All calls block."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager

from bot.workspace.halting import Check
from bot.workspace.reserve import require_room
from bot.workspace.trees import Tree, TreeEntry

CHUNK_BYTES = 2**20
MAX_BYTES = 16 * 2**30  # that one checkpoint may add

Extent = tuple[int, int]  # its start and length


class Pack:
    def __init__(self, descriptor: int, check: Check, *, shared: int = -1) -> None:
        """`shared` is the project's pack, which may be this one."""
        self.size = os.fstat(descriptor).st_size
        self._descriptor = descriptor
        self._shared = shared
        self._check = check
        self._synced_size = self.size
        self._stored: Tree = {}  # by digest

    def know(self, tree: Tree) -> None:
        """These contents will not be stored again."""
        for entry in tree.values():
            if stat.S_ISREG(entry.mode) and entry.is_kept:
                self._stored[entry.content] = entry

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Gives the space back if the block fails."""
        start = self.size
        try:
            yield
        except BaseException:
            self.truncate(start)
            raise

    def truncate(self, size: int) -> None:
        os.ftruncate(self._descriptor, size)
        self.size = size
        self._synced_size = min(self._synced_size, size)

    def sync(self) -> None:
        if self.size > self._synced_size:
            os.fsync(self._descriptor)
            self._synced_size = self.size

    def add(self, file: int, entry: TreeEntry) -> TreeEntry:
        """`entry`, with the place of the open file's content."""
        start = self.size
        extents = find_extents(file, entry.size)
        written = start - self._synced_size
        needed = sum(length for _, length in extents)
        if written + needed > MAX_BYTES:
            raise OSError(errno.EFBIG, f"a checkpoint may add {MAX_BYTES >> 30} GiB")
        require_room(self._descriptor, needed, written=written)
        entry = _with_extents(entry, extents)
        digest = hashlib.sha256(entry.extents.encode())
        with self.all_or_nothing():
            for chunk in self._file_chunks(file, extents):
                if self.size > start:  # others are writing too
                    require_room(self._descriptor, len(chunk), written=self.size - self._synced_size)
                digest.update(chunk)
                write_at(self._descriptor, chunk, self.size)
                self.size += len(chunk)
        entry = entry._replace(content=digest.hexdigest(), offset=start, shared=self._shared == self._descriptor)
        stored = self._stored.setdefault(entry.content, entry)
        if stored is not entry:
            self.truncate(start)
        return entry._replace(offset=stored.offset, shared=stored.shared)

    def identify(self, file: int, entry: TreeEntry) -> TreeEntry:
        """`entry`, with the open file's digest. Nothing is stored."""
        extents = find_extents(file, entry.size)
        entry = _with_extents(entry, extents)
        digest = hashlib.sha256(entry.extents.encode())
        for chunk in self._file_chunks(file, extents):
            digest.update(chunk)
        return entry._replace(content=digest.hexdigest())

    def read(self, entry: TreeEntry) -> bytes:
        data = bytearray(entry.size)
        for position, chunk in self._stored_chunks(entry):
            data[position : position + len(chunk)] = chunk
        return bytes(data)

    def extract(self, entry: TreeEntry, file: int) -> None:
        for position, chunk in self._stored_chunks(entry):
            write_at(file, chunk, position)
        if entry.extents:
            os.ftruncate(file, entry.size)

    def copy_to(self, entry: TreeEntry, file: int) -> None:
        """As `extract`, for the project's files. A small one's digest is not checked, to save time."""
        if entry.extents or entry.size > CHUNK_BYTES:
            self.extract(entry, file)
            return
        self._check()
        data = os.pread(self._shared, entry.size, entry.offset)
        if len(data) < entry.size:
            raise OSError(errno.EIO, "the project's copy is damaged")
        write_at(file, data, 0)

    def _file_chunks(self, file: int, extents: list[Extent]) -> Iterator[bytes]:
        for position, length in in_pieces(extents):
            self._check()
            yield os.pread(file, length, position).ljust(length, b"\0")  # a running command may have shortened it

    def _stored_chunks(self, entry: TreeEntry) -> Iterator[tuple[int, bytes]]:
        """Each with its position in the file. Damage is raised only after the last."""
        digest = hashlib.sha256(entry.extents.encode())
        offset = entry.offset
        for position, length in in_pieces(_extents_of(entry)):
            self._check()
            chunk = os.pread(self._shared if entry.shared else self._descriptor, length, offset)
            offset += length
            digest.update(chunk)
            yield position, chunk
        if digest.hexdigest() != entry.content:
            raise OSError(errno.EIO, "its copy in the checkpoint is damaged")


def stored_size(entry: TreeEntry) -> int:
    return sum(length for _, length in _extents_of(entry))


def write_at(file: int, data: bytes | memoryview, position: int) -> None:
    written = 0
    while written < len(data):  # on a disk that is filling, a write is short before it fails
        written += os.pwrite(file, data[written:], position + written)


def find_extents(file: int, size: int) -> list[Extent]:
    if os.fstat(file).st_blocks * 512 >= size:
        return [(0, size)]
    return data_extents(file, size)


def data_extents(file: int, size: int) -> list[Extent]:
    extents: list[Extent] = []
    end = 0
    while end < size:
        try:
            start = os.lseek(file, end, os.SEEK_DATA)
        except OSError as error:
            return extents if error.errno == errno.ENXIO else [(0, size)]  # no more data, or no support for holes
        end = min(os.lseek(file, start, os.SEEK_HOLE), size)
        if start < end:
            extents.append((start, end - start))
    return extents


def _with_extents(entry: TreeEntry, extents: list[Extent]) -> TreeEntry:
    if extents == [(0, entry.size)]:
        return entry
    # The empty one at the end puts the file's size into its digest.
    return entry._replace(extents=" ".join(f"{start}+{length}" for start, length in (*extents, (entry.size, 0))))


def _extents_of(entry: TreeEntry) -> list[Extent]:
    if not entry.extents:
        return [(0, entry.size)]
    pairs = (extent.split("+") for extent in entry.extents.split())
    return [(int(start), int(length)) for start, length in pairs]


def in_pieces(extents: list[Extent]) -> Iterator[Extent]:
    for start, length in extents:
        for done in range(0, length, CHUNK_BYTES):
            yield start + done, min(CHUNK_BYTES, length - done)
