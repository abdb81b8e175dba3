"""What a save says of each path, and how that is stored. All calls block."""

import errno
import stat
import zlib
from collections.abc import Container, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

import msgpack

from bot.workspace.shelving.parts import Damaged

Chunk = tuple[int, int, bytes]  # its position in the file, its length and its digest
Table = tuple[tuple[bytes, int], ...]  # the digest and length of each chunk in a bundle, in order

FORMAT = 1
_ROWS_AT_A_TIME = 500  # one call that encoded a large tree would hold the interpreter, and the event loop with it
MAX_LISTING_BYTES = 2**29
_NAMES = "surrogateescape"  # a file's name need not be text


class Entry(NamedTuple):
    """Stored as a list, so the order of the fields is part of the format."""

    mode: int
    modified_ns: int | None = None
    size: int = 0
    stamp: str = ""  # by which the checkpoints know the file. Its hard links have the same
    target: str = ""  # a symbolic link's
    chunks: tuple[Chunk, ...] | None = ()  # None if the content is that of the project's edition

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def substance(self) -> tuple[object, ...]:
        """All but its times."""
        return self.mode, self.size, self.target, self.chunks


Listing = dict[str, Entry]  # by the path from the saved folder


class Layer(NamedTuple):
    """What makes one listing of another."""

    changes: dict[str, Entry | None]
    tables: dict[str, Table]  # by the bundle's name

    def over(self, below: Listing) -> Listing:
        return {path: entry for path, entry in (below | self.changes).items() if entry}


def changes_from(old: Listing, new: Listing) -> dict[str, Entry | None]:
    changed: dict[str, Entry | None] = {path: entry for path, entry in new.items() if entry != old.get(path)}
    return changed | dict.fromkeys(path for path in old if path not in new)


def encode(layer: Layer) -> bytes:
    packer = msgpack.Packer(unicode_errors=_NAMES)
    compressor = zlib.compressobj(1)
    compressed = []
    size = 0
    for record in map(packer.pack, _records(layer)):
        size += len(record)
        if size >= MAX_LISTING_BYTES:  # no pod could bring it
            raise OSError(errno.EFBIG, f"their names take over {MAX_LISTING_BYTES >> 20} MiB to list. Delete some")
        compressed.append(compressor.compress(record))
    return b"".join([*compressed, compressor.flush()])


def _records(layer: Layer) -> Iterator[tuple[Any, ...]]:
    yield ("format", FORMAT)
    rows = iter(layer.changes.items())
    while some := list(islice(rows, _ROWS_AT_A_TIME)):
        yield ("paths", some)
    for name, table in layer.tables.items():
        yield ("bundle", name, table)


def decode(parts: Iterable[bytes]) -> Layer:
    layer = Layer({}, {})
    unpacker = msgpack.Unpacker(use_list=False, unicode_errors=_NAMES, max_buffer_size=MAX_LISTING_BYTES)
    try:
        unpacker.feed(_inflate(b"".join(parts)))
        for record in unpacker:
            match record:
                case ("paths", rows):
                    layer.changes.update({path: Entry(*fields) if fields else None for path, fields in rows})
                case ("bundle", name, table):
                    layer.tables[name] = table
                case _ if record != ("format", FORMAT):
                    raise Damaged("their listing is of an unknown format")
    except (zlib.error, msgpack.UnpackException, TypeError, ValueError):
        raise Damaged("their listing cannot be read") from None
    return layer


def _inflate(data: bytes) -> bytes:
    decompressor = zlib.decompressobj()
    plain = decompressor.decompress(data, MAX_LISTING_BYTES)
    if data and not decompressor.eof:
        raise ValueError("cut short, or too long")
    return plain


def parent_of(path: str) -> str:
    return path.rpartition("/")[0]


def top_of(path: str) -> str:
    return path.partition("/")[0]


def within(listing: Listing, tops: Container[str]) -> Listing:
    return {path: entry for path, entry in listing.items() if top_of(path) in tops}
