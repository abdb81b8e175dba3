"""The contents of a saved folder's files, in chunks that are stored once each and many to a part. All calls block."""

import hashlib
from collections.abc import Collection, Container, Iterator

from bot.workspace.shelving.listing import Table
from bot.workspace.shelving.parts import PART_BYTES, Damaged, Transfer

_SMALL_BYTES = PART_BYTES // 4
_MOST_SMALL = 16


def digest_of(data: bytes | memoryview) -> bytes:
    return hashlib.sha256(data).digest()[:16]


class Bundles:
    def __init__(self, tables: dict[str, Table]) -> None:
        self.tables = tables
        self._homes = {digest: name for name, table in tables.items() for digest, _ in table}
        self._unsent: dict[bytes, bytes] = {}  # by digest
        self._unsent_bytes = 0

    def only(self, names: Container[str]) -> "Bundles":
        return Bundles({name: table for name, table in self.tables.items() if name in names})

    def has(self, digest: bytes) -> bool:
        return digest in self._homes

    def add(self, digest: bytes, data: bytes, transfer: Transfer) -> None:
        if digest in self._homes or digest in self._unsent:
            return
        self._unsent[digest] = data
        self._unsent_bytes += len(data)
        if self._unsent_bytes >= PART_BYTES:
            self._send(transfer)

    def finish(self, needed: set[bytes], transfer: Transfer) -> None:
        """Sends the rest. What is still needed of bundles that are mostly waste, or small and many, goes with it."""
        live = {name: self._live(name, needed) for name in self.tables}
        sizes = {name: sum(length for _, length in table) for name, table in self.tables.items()}
        wasteful = {name for name in live if 2 * sum(live[name].values()) < sizes[name]}
        small = {name for name in live if sizes[name] < _SMALL_BYTES} - wasteful
        given_up = wasteful | small if len(small) > _MOST_SMALL else wasteful
        moved = [digest for name in given_up for digest in live[name]]
        if moved:
            transfer.flush()
        for digest, data in self.read(moved, transfer):
            del self._homes[digest]
            self.add(digest, bytes(data), transfer)
        for name in given_up:
            for digest, _ in self.tables.pop(name):
                if self._homes.get(digest) == name:
                    del self._homes[digest]
        self._send(transfer)

    def read(self, digests: Collection[bytes], transfer: Transfer) -> Iterator[tuple[bytes, memoryview]]:
        """Each with its content, in the order in which they are stored."""
        wanted: dict[str, set[bytes]] = {}
        for digest in digests:
            if digest not in self._homes:
                raise Damaged("a file's content is in none of their parts")
            wanted.setdefault(self._homes[digest], set()).add(digest)
        for name, bundle in zip(wanted, transfer.fetch(wanted), strict=True):
            start = 0
            for digest, length in self.tables[name]:
                if digest in wanted[name]:
                    data = memoryview(bundle)[start : start + length]
                    if digest_of(data) != digest:
                        raise Damaged("a file's content has changed in the store")
                    wanted[name].remove(digest)
                    yield digest, data
                start += length

    def _live(self, name: str, needed: set[bytes]) -> dict[bytes, int]:
        at_home = ((digest, size) for digest, size in self.tables[name] if self._homes.get(digest) == name)
        return {digest: size for digest, size in at_home if digest in needed}

    def _send(self, transfer: Transfer) -> None:
        if not self._unsent:
            return
        name = transfer.send(b"".join(self._unsent.values()))
        self.tables[name] = tuple((digest, len(data)) for digest, data in self._unsent.items())
        self._homes |= dict.fromkeys(self._unsent, name)
        self._unsent = {}
        self._unsent_bytes = 0
