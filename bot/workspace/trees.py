"""The list of a workspace's entries that a checkpoint is, and how it is stored."""

import gzip
import json
import os
from pathlib import Path
from typing import NamedTuple

_ROWS_PER_LINE = 500


class TreeEntry(NamedTuple):
    """Stored as a list, so the order of the fields is part of the format."""

    mode: int
    content: str = ""  # a file's digest or a link's target
    offset: int = 0  # in the pack
    size: int = 0
    stamp: str = ""  # while the file still has this, it need not be read again


Tree = dict[str, TreeEntry]  # parents come before what they hold


def differing(old: Tree, new: Tree) -> list[str]:
    """The paths that differ in kind, mode or content, the new tree's first and in its order."""
    paths = []
    for path, entry in new.items():
        before = old.get(path)
        if before is None or before.mode != entry.mode or before.content != entry.content:
            paths.append(path)
    return paths + [path for path in old if path not in new]


def load_tree(path: Path) -> Tree | None:
    if not path.exists():
        return None
    with gzip.open(path, "rt") as lines:
        return {row[0]: TreeEntry(*row[1:]) for line in lines for row in json.loads(line)}


def save_tree(tree: Tree, path: Path) -> None:
    """Whole, or not at all. Other links to the file that was there keep the old tree."""
    draft = path.with_name("draft")
    rows = [(name, *entry) for name, entry in tree.items()]
    with draft.open("wb") as file:
        with gzip.open(file, "wt", compresslevel=1) as text:
            # In lines, since one call that encoded a large tree would hold the interpreter, and the event loop with it.
            for start in range(0, len(rows), _ROWS_PER_LINE):
                text.write(json.dumps(rows[start : start + _ROWS_PER_LINE]) + "\n")
        if tree:
            file.flush()
            os.fsync(file.fileno())
    draft.replace(path)
