"""Locks in the data folder. The kernel frees each when its process dies."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from bot.store.journal import AlreadyOwned


@contextmanager
def own(data_dir: Path, platform: str) -> Iterator[None]:
    with _lock_file(data_dir, f"platform-{platform}") as handle:
        try:
            fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AlreadyOwned(
                f"Another steerbot process is already running {platform} from {data_dir}. "
                "Stop it first, or give this one its own STEERBOT_DATA_DIR."
            ) from None
        yield


@contextmanager
def migrating(data_dir: Path) -> Iterator[None]:
    """Blocks while another process is opening the database."""
    with _lock_file(data_dir, "migration") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@contextmanager
def _lock_file(data_dir: Path, name: str) -> Iterator[int]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    (data_dir / "locks").mkdir(mode=0o700, exist_ok=True)
    handle = os.open(data_dir / "locks" / quote(name, safe=""), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        yield handle
    finally:
        os.close(handle)
