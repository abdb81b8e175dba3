"""A folder on this disk, and what the shelf has of it. All calls block, and only one may run at a time."""

from collections.abc import Callable, Container, Sequence
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import TypeVar

from bot.workspace.shelving.bundles import Bundles
from bot.workspace.shelving.listing import Entry, Layer, Listing, changes_from, decode, encode, within
from bot.workspace.shelving.origin import Origin
from bot.workspace.shelving.parts import Manifest, Transfer, split
from bot.workspace.shelving.reading import Reader, Sight
from bot.workspace.shelving.writing import Writer

T = TypeVar("T")


class Replica:
    def __init__(self, root: Path, origin: Origin | None = None) -> None:
        self.root = root
        self.origin = origin or Origin({})
        self.sight = Sight()
        self.former: dict[str, str] = {}  # for the stamp of each file that was brought, the one that it is known by
        self._bundles = Bundles({})
        self._manifest: Manifest | None = None  # of the sight, if it has been stored
        self._base_names: tuple[str, ...] = ()
        self._base: Listing = {}
        self._base_tables: set[str] = set()
        self._credit = 0  # the bytes that deltas may still take before a new base would have been cheaper

    def load(self, manifest: Manifest, transfer: Transfer) -> Listing:
        """Reads a save's listing, from which `writer` can then write."""
        parts = list(transfer.fetch([*manifest.base, *manifest.delta]))
        base = decode(parts[: len(manifest.base)])
        delta = decode(parts[len(manifest.base) :])
        self._bundles = Bundles(base.tables | delta.tables).only(set(manifest.bundles))
        self._manifest = manifest
        self._base_names = manifest.base
        self._base = base.over(self.origin.listing)
        self._base_tables = set(base.tables)
        self._credit = sum(map(len, parts[: len(manifest.base)]))
        return delta.over(self._base)

    def verify(self, manifest: Manifest, transfer: Transfer) -> Listing:
        """As `load`, and checks every file's content too."""
        listing = self.load(manifest, transfer)
        for _ in self._bundles.read(_digests(listing), transfer):
            transfer.check()
        return listing

    def writer(self, transfer: Transfer) -> Writer:
        return Writer(self.root, self._bundles, self.origin, transfer)

    def fill(self, listing: Listing, transfer: Transfer) -> None:
        """Where nothing is yet."""
        writer = self.writer(transfer)
        writer.write(listing, present={})
        # One that was being written when it was saved has no stamp yet, and gets it by being read again.
        stamps = {path: stamp for path, stamp in writer.stamps.items() if listing[path].stamp}
        self.sight = Sight(listing, stamps)
        self.former = {stamp: listing[path].stamp for path, stamp in stamps.items()}

    def update(self, manifest: Manifest, transfer: Transfer, *, tops: Sequence[str], appended: str = "") -> None:
        """Makes these files and folders of the root, which only the bot writes, what a save has. One only grows."""
        self.root.mkdir(parents=True, exist_ok=True)
        wanted = self.load(manifest, transfer)
        reader = Reader(self.root, self.sight, origin=self.origin, former={}, keep=None, check=transfer.check)
        for top in tops:
            reader.read(top)
        grown = self.sight.listing.get(appended)
        self.sight = present = reader.sight
        for path in present.stamps.keys() & wanted.keys():  # git writes many a file again as it was
            if present.listing[path].substance == wanted[path].substance:
                present.listing[path] = wanted[path]
        writer = self.writer(transfer)
        if appended:
            writer.extend(appended, wanted.get(appended, Entry(mode=0)), grown)
        writer.write(within(wanted, tops), present.listing)
        kept = {path: stamp for path, stamp in present.stamps.items() if present.listing[path] == wanted.get(path)}
        self.sight = Sight(wanted, kept | writer.stamps)

    def look(self, read: Callable[[Reader], T], transfer: Transfer) -> T:
        """Sends the content that is new. `read` says what belongs to the folder."""
        keep = partial(self._bundles.add, transfer=transfer)
        reader = Reader(self.root, self.sight, origin=self.origin, former=self.former, keep=keep, check=transfer.check)
        result = read(reader)
        if reader.sight.listing != self.sight.listing:
            self._manifest = None
        self.sight = reader.sight
        return result

    def store(self, transfer: Transfer) -> Manifest:
        """Sends the rest of what it last saw. A head must then name it, or else `recover` be called."""
        if self._manifest is None:
            self._bundles.finish(_digests(self.sight.listing), transfer)
            delta = self._send_listing(transfer)
            self._manifest = Manifest(self._base_names, delta, tuple(self._bundles.tables))
        return self._manifest

    def recover(self, stored: Container[str]) -> None:
        """After a save that failed at any point. `stored` has the names of the parts that are on the shelf."""
        self._manifest = None
        self._bundles = self._bundles.only(stored)
        if not all(name in stored for name in self._base_names):
            self._base_names = ()
        for path, entry in self.sight.listing.items():
            held = tuple(takewhile(lambda chunk: self._bundles.has(chunk[2]), entry.chunks or ()))
            if entry.chunks and held != entry.chunks:
                self.sight.listing[path] = entry._replace(chunks=held)
                self.sight.stamps.pop(path, None)

    def _send_listing(self, transfer: Transfer) -> tuple[str, ...]:
        """A delta, whose names it returns, or a new base."""
        listing = self.sight.listing
        tables = self._bundles.tables
        if self._base_names:
            new_tables = {name: table for name, table in tables.items() if name not in self._base_tables}
            delta = encode(Layer(changes_from(self._base, listing), new_tables))
            self._credit -= len(delta)
            # A small delta can still stand for the removal of most of a large base.
            if self._credit > 0 and 2 * len(listing) >= len(self._base):
                return tuple(map(transfer.send, split(delta)))
        base = encode(Layer(changes_from(self.origin.listing, listing), tables))
        self._base_names = tuple(map(transfer.send, split(base)))
        self._base = dict(listing)
        self._base_tables = set(tables)
        self._credit = len(base)
        return ()


def _digests(listing: Listing) -> set[bytes]:
    return {digest for entry in listing.values() for _, _, digest in entry.chunks or ()}
