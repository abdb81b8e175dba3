"""Private copies of the files that the bot posts, which no tool can change."""

import secrets
import shutil
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from bot.core.inputs import ThreadRef
from bot.core.posts import Upload
from bot.store import folders

_COPY_SECONDS = 24 * 3600  # the terminal shows only a file's path, so a copy must last a while


def save(data_dir: Path, thread: ThreadRef, name: str, data: bytes) -> Upload:
    folder = _folder_of(data_dir, thread)
    folders.make(folder)
    path = Path(tempfile.mkdtemp(dir=folder), name)
    path.write_bytes(data)
    return Upload(name, str(path), len(data))


def paths(data_dir: Path, thread: ThreadRef) -> list[Path]:
    return list(_folder_of(data_dir, thread).glob("*/*"))


def new_path(data_dir: Path, thread: ThreadRef, name: str) -> Path:
    """For an upload that is kept in a database. Nothing is there until `write_copy`."""
    return _folder_of(data_dir, thread) / secrets.token_hex(8) / name


def id_of(upload: Upload) -> str:
    """Unique in its thread, whichever data folder it was saved in."""
    return Path(upload.path).parent.name


def write_copy(data_dir: Path, thread: ThreadRef, upload: Upload, data: bytes) -> Path:
    """Of an upload that is kept in a database. Old copies go, since no other process would remove them."""
    for old in data_dir.glob("copies/*/*"):
        with suppress(OSError):
            if old.stat().st_mtime < time.time() - _COPY_SECONDS:
                shutil.rmtree(old)
                old.parent.rmdir()
    folder = _folder_of(data_dir, thread, "copies")
    folders.make(folder)
    path = folder / id_of(upload) / Path(upload.path).name  # the same at each try, of which an outage brings many
    folders.write_flushed(path, data)
    return path


def remove_copies(data_dir: Path, thread: ThreadRef) -> None:
    shutil.rmtree(_folder_of(data_dir, thread, "copies"), ignore_errors=True)


def remove(data_dir: Path, thread: ThreadRef) -> None:
    shutil.rmtree(_folder_of(data_dir, thread), ignore_errors=True)


def _folder_of(data_dir: Path, thread: ThreadRef, group: str = "uploads") -> Path:
    return data_dir / group / folders.name_of(thread.key)
