"""Private copies of the files that the bot posts, which no tool can change."""

import shutil
import tempfile
from pathlib import Path

from bot.core.inputs import ThreadRef
from bot.core.posts import Upload
from bot.store import folders


def save(data_dir: Path, thread: ThreadRef, name: str, data: bytes) -> Upload:
    folder = _folder_of(data_dir, thread)
    folders.make(folder)
    path = Path(tempfile.mkdtemp(dir=folder), name)
    path.write_bytes(data)
    return Upload(name, str(path), len(data))


def remove(data_dir: Path, thread: ThreadRef) -> None:
    shutil.rmtree(_folder_of(data_dir, thread), ignore_errors=True)


def _folder_of(data_dir: Path, thread: ThreadRef) -> Path:
    return data_dir / "uploads" / folders.name_of(thread.key)
