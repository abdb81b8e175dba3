"""Names for a thread's files in the data folder."""

import hashlib
import os
import tempfile
from pathlib import Path

SQLITE_FILE = "steerbot.db"


def has_sqlite(data_dir: Path) -> bool:
    return (data_dir / SQLITE_FILE).exists()


def name_of(thread_key: str) -> str:
    return hashlib.sha256(thread_key.encode()).hexdigest()[:16]


def make(folder: Path) -> None:
    """A thread's own folder, inside a private one."""
    folder.parent.mkdir(mode=0o700, exist_ok=True)
    folder.mkdir(exist_ok=True)


def write_flushed(path: Path, data: bytes, *, replaces: bool = True) -> None:
    """Whole or not at all, in a thread's own folder. Raises `FileExistsError` unless it `replaces`."""
    folder = path.parent
    make(folder)
    handle, draft = tempfile.mkstemp(dir=folder)
    try:
        with os.fdopen(handle, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(handle)
        (os.replace if replaces else os.link)(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)
    for parent in (folder, folder.parent):
        flush(parent)


def flush(folder: Path) -> None:
    """So that the names in it survive a power cut."""
    handle = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
