"""Names for a thread's files in the data folder."""

import hashlib
import os
from pathlib import Path


def name_of(thread_key: str) -> str:
    return hashlib.sha256(thread_key.encode()).hexdigest()[:16]


def make(folder: Path) -> None:
    """A thread's own folder, inside a private one."""
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(exist_ok=True)


def flush(folder: Path) -> None:
    """So that the names in it survive a power cut."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
