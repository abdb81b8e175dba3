"""The list of a workspace's entries that a checkpoint is, and how it is stored."""

import gzip
import json
import os
import stat
from collections.abc import Container, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

CACHE = "cache"
UNREAD = "unread"
_ROWS_PER_LINE = 500
_HEADING = ("pack_size", "saved_count", "is_complete", "is_difference", "facts")


class TreeEntry(NamedTuple):
    """Stored as a list, so the order of the fields is part of the format."""

    mode: int
    content: str = ""  # a link's target, or a file's digest if it was read
    offset: int = 0  # in the pack; -1 if it is in none
    size: int = 0
    stamp: str = ""  # while the file still has this, it need not be read again
    modified_ns: int = 0
    extents: str = ""  # of a sparse file, the parts that hold data
    shared: bool = False  # the pack is the project's
    remark: str = ""  # CACHE or UNREAD, for a folder

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_kept(self) -> bool:
        """Whether it can be made again from the checkpoint."""
        return self.offset >= 0

    def matches(self, other: "TreeEntry | None") -> bool:
        if other is None or self.mode != other.mode:
            return False
        if UNREAD in (self.remark, other.remark):
            return self.stamp == other.stamp
        if stat.S_ISREG(self.mode) and not (self.content and other.content):
            return self.stamp == other.stamp
        return self.content == other.content


# Parents come before what they hold. A relative path is in the workspace, an absolute one in the home or /tmp.
Tree = dict[str, TreeEntry]
REMOVED = TreeEntry(mode=0)
_STAMP = TreeEntry._fields.index("stamp")


@dataclass(frozen=True, slots=True)
class Snapshot:
    tree: Tree
    pack_size: int  # how much of the pack was in use
    saved_count: int = 0  # how many files the bot had saved to the workspace
    is_complete: bool = True  # False for format 1, which left out the home, /tmp and folders with a cache's name
    is_difference: bool = False  # from the project's edition
    facts: dict[str, Any] = field(default_factory=dict)
    stamps: list[str] = field(default_factory=list)  # in a difference: none, or one for each entry of the edition


def differing(old: Tree, new: Tree) -> list[str]:
    """The paths that differ in kind, mode or content, the new tree's first and in its order."""
    paths = [path for path, entry in new.items() if not entry.matches(old.get(path))]
    return paths + [path for path in old if path not in new]


def caches_in(tree: Tree) -> set[str]:
    return {path for path, entry in tree.items() if entry.remark == CACHE}


def outermost(path: str, folders: Container[str]) -> str | None:
    """The first of `folders` on the way down to `path`, itself included."""
    found = None
    while path:
        if path in folders:
            found = path
        path = path.rpartition("/")[0]
    return found


def difference(tree: Tree, base: Tree) -> Tree:
    """What `applied` needs to make `tree` of `base`, stamps aside."""
    changed = {path: entry for path, entry in tree.items() if not _is_same_but_for_stamp(entry, base.get(path))}
    return changed | {path: REMOVED for path in base if path not in tree}


def applied(base: Tree, changes: Tree) -> Tree:
    tree = base | changes
    for path, entry in changes.items():
        if entry == REMOVED:
            del tree[path]
    return tree


def as_difference(snapshot: Snapshot, edition: Tree, *, with_stamps: bool) -> Snapshot:
    tree = snapshot.tree
    stamps = [tree.get(path, REMOVED).stamp for path in edition] if with_stamps else []
    return replace(snapshot, tree=difference(tree, edition), is_difference=True, stamps=stamps)


def as_whole(snapshot: Snapshot, edition: Tree) -> Snapshot:
    if not snapshot.is_difference:
        return snapshot
    if snapshot.stamps:
        edition = dict(zip(edition, map(_with_stamp, edition.values(), snapshot.stamps), strict=True))
    return replace(snapshot, tree=applied(edition, snapshot.tree), is_difference=False, stamps=[])


def _with_stamp(entry: TreeEntry, stamp: str) -> TreeEntry:
    fields = list(entry)
    fields[_STAMP] = stamp
    return TreeEntry._make(fields)  # in half the time of `_replace`


def _is_same_but_for_stamp(entry: TreeEntry, other: TreeEntry | None) -> bool:
    return other is not None and entry[:_STAMP] == other[:_STAMP] and entry[_STAMP + 1 :] == other[_STAMP + 1 :]


def load_heading(path: Path) -> Snapshot:
    """Without its tree, unless it is of format 1."""
    return _load(path, whole=False)


def load_or_empty(path: Path) -> Snapshot:
    return _load(path, whole=True)


def _load(path: Path, *, whole: bool) -> Snapshot:
    heading: dict[str, Any] = {}
    tree: Tree = {}
    stamps: list[str] = []
    with suppress(FileNotFoundError), gzip.open(path, "rt") as lines:
        for rows in map(json.loads, lines):
            if isinstance(rows, dict):
                heading = rows
                if not whole:
                    break
            elif isinstance(rows, str):
                stamps += rows.split(",")
            else:
                tree.update({row[0]: TreeEntry(*row[1:]) for row in rows})
    if heading.pop("format", 1) == 1:
        pack_size = max((entry.offset + entry.size for entry in tree.values()), default=0)
        return Snapshot(tree, pack_size, is_complete=False)
    return Snapshot(tree, stamps=stamps, **heading)


def save_snapshot(snapshot: Snapshot, path: Path, *, durable: bool = False) -> None:
    """Whole, or not at all. Other links to the file that was there keep the old tree."""
    draft = path.with_name("draft")
    try:
        with draft.open("wb") as file:
            with gzip.open(file, "wt", compresslevel=1) as text:
                text.writelines(json.dumps(line) + "\n" for line in _lines(snapshot))
            if durable or snapshot.pack_size:
                file.flush()
                os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def _lines(snapshot: Snapshot) -> Iterator[Any]:
    """Several, since one call that encoded a large tree would hold the interpreter, and the event loop with it."""
    yield {"format": 2} | {name: getattr(snapshot, name) for name in _HEADING}
    rows = [(name, *entry) for name, entry in snapshot.tree.items()]
    for start in range(0, len(rows), _ROWS_PER_LINE):
        yield rows[start : start + _ROWS_PER_LINE]
    for start in range(0, len(snapshot.stamps), _ROWS_PER_LINE):
        yield ",".join(snapshot.stamps[start : start + _ROWS_PER_LINE])
