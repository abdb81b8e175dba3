"""Telling whether a name still leads to the same file. All calls block."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_ONLY_TO_HOLD = getattr(os, "O_PATH", os.O_NONBLOCK) | os.O_NOFOLLOW  # macOS has no O_PATH


def inodes(paths: Sequence[Path]) -> dict[Path, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = path.lstat().st_ino
    return found


@contextmanager
def held_inodes(paths: Sequence[Path]) -> Iterator[dict[Path, int]]:
    """Keeps each file open. Or one that is deleted and written anew would get the same number, and pass for it."""
    with ExitStack() as stack:
        found = inodes(paths)
        for path in found:
            with suppress(OSError):
                stack.callback(os.close, os.open(path, _ONLY_TO_HOLD))
        yield found
