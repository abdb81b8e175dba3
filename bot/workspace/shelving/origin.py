"""The edition that a thread was copied from, as its saves see it: they list only what differs. All calls block."""

import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from bot.workspace.areas import ROOTS, Areas
from bot.workspace.halting import Check
from bot.workspace.layout import Layout
from bot.workspace.pack import Pack, stored_size
from bot.workspace.shelving.listing import Entry, Listing
from bot.workspace.trees import Tree, TreeEntry

_NOWHERE = Layout(Path(), "")
_NEVER_CHANGED = " 0"  # a stamp ends with the time of the last change


class Origin:
    def __init__(self, edition: Tree, pack: Path = Path()) -> None:
        self.edition = {path: _as_copied(entry, number) for number, (path, entry) in enumerate(edition.items())}
        self._pack = pack
        host_path = Areas.of(_NOWHERE).host_path
        above = len(f"{_NOWHERE.base}/")
        self.sources = {host_path(path)[above:]: entry for path, entry in self.edition.items() if path not in ROOTS}
        self.listing: Listing = {path: _listed(entry) for path, entry in self.sources.items()}

    @contextmanager
    def pack(self, check: Check) -> Iterator[Pack]:
        with self._pack.open("rb") as file:
            yield Pack(file.fileno(), check, shared=file.fileno())

    def has_content(self, path: str, file: int, size: int, check: Check) -> bool:
        """Whether the open file holds what the edition has at that path."""
        source = self.sources.get(path)
        if source is None or source.size != size or not stat.S_ISREG(source.mode):
            return False
        return Pack(file, check).identify(file, source._replace(extents="")).content == source.content

    def spans(self) -> list[tuple[int, int]]:
        """The start and end of each stretch of the project's pack that the edition uses, in order."""
        files = (entry for entry in self.edition.values() if stat.S_ISREG(entry.mode) and entry.size)
        return sorted({(entry.offset, entry.offset + stored_size(entry)) for entry in files})


def is_editions_stamp(stamp: str) -> bool:
    """Each copy of one of its files has the same, so such a stamp is no sign of a hard link."""
    return stamp.endswith(_NEVER_CHANGED)


def _as_copied(entry: TreeEntry, number: int) -> TreeEntry:
    """With a stamp that is the same in every pod, so that no save has to list it."""
    if not stat.S_ISREG(entry.mode):
        return entry
    return entry._replace(mode=entry.mode & ~0o7000, stamp=f"{number}{_NEVER_CHANGED}")


def _listed(entry: TreeEntry) -> Entry:
    if stat.S_ISREG(entry.mode):
        return Entry(entry.mode, entry.modified_ns, entry.size, entry.stamp, chunks=None)
    return Entry(entry.mode, target=entry.content)
