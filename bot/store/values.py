"""Large values, such as images, as files that are named by their contents. Every function blocks."""

import hashlib
import shutil
from pathlib import Path

from bot.store import folders


def save(data_dir: Path, thread_key: str, data: bytes) -> str:
    """It is flushed, so that no event can outlive the value that it names."""
    key = hashlib.sha256(data).hexdigest()
    folders.write_flushed(_folder_of(data_dir, thread_key) / key, data)
    return key


def read(data_dir: Path, thread_key: str, key: str) -> bytes | None:
    """None if it is gone or damaged."""
    path = _folder_of(data_dir, thread_key) / key
    if not key.isalnum() or not path.exists():
        return None
    data = path.read_bytes()
    return data if hashlib.sha256(data).hexdigest() == key else None


def keys(data_dir: Path, thread_key: str) -> list[str]:
    return [path.name for path in _folder_of(data_dir, thread_key).glob("[0-9a-f]" * 64)]


def remove(data_dir: Path, thread_key: str) -> None:
    shutil.rmtree(_folder_of(data_dir, thread_key), ignore_errors=True)


def _folder_of(data_dir: Path, thread_key: str) -> Path:
    return data_dir / "values" / folders.name_of(thread_key)
