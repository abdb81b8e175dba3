"""Opens the data folder: private to its user, in a format that this version knows, with one owner for each platform."""

import asyncio
import fcntl
import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

import aiosqlite

from bot.core.errors import SetupError
from bot.store.schema import MIGRATIONS

FILE_NAME = "steerbot.db"
_BUSY_SECONDS = 10  # how long to wait for another process's write


class AlreadyOwned(SetupError):
    pass


async def connect(data_dir: Path) -> aiosqlite.Connection:
    path = data_dir / FILE_NAME
    try:
        await asyncio.to_thread(_prepare, path)
        opening = asyncio.ensure_future(aiosqlite.connect(path, isolation_level=None, timeout=_BUSY_SECONDS))
        try:
            return await asyncio.shield(opening)
        except asyncio.CancelledError:  # or its thread would outlive the event loop
            await (await opening).close()
            raise
    except (OSError, sqlite3.Error) as error:
        raise SetupError(
            f"Cannot open {path}: {error}. Fix that, or set STEERBOT_DATA_DIR to another folder."
        ) from None


def _prepare(path: Path) -> None:
    with _lock(path.parent, "migration", fcntl.LOCK_EX):
        if not path.exists():  # closing any handle on an open database would drop SQLite's own locks
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, isolation_level=None, timeout=_BUSY_SECONDS)) as db:
            _migrate(db, path)


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise SetupError(
            f"{path} has format {version}, and this steerbot reads up to format {len(MIGRATIONS)}. "
            "Upgrade steerbot, or set STEERBOT_DATA_DIR to another folder."
        )
    db.execute("PRAGMA journal_mode = WAL")
    for number, script in enumerate(MIGRATIONS[version:], version + 1):
        db.executescript(f"BEGIN; {script}; PRAGMA user_version = {number}; COMMIT")


@contextmanager
def own(data_dir: Path, platform: str) -> Iterator[None]:
    """Only the holder runs that platform's threads. The kernel frees the lock when its process dies."""
    with _lock(data_dir, f"platform-{platform}", fcntl.LOCK_EX | fcntl.LOCK_NB):
        yield


@contextmanager
def _lock(data_dir: Path, name: str, mode: int) -> Iterator[None]:
    data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
    (data_dir / "locks").mkdir(mode=0o700, exist_ok=True)
    handle = os.open(data_dir / "locks" / quote(name, safe=""), os.O_RDWR | os.O_CREAT, 0o600)
    try:
        try:
            fcntl.flock(handle, mode)
        except BlockingIOError:
            raise AlreadyOwned(
                f"Another steerbot process is already running {name.removeprefix('platform-')} from {data_dir}. "
                "Stop it first, or give this one its own STEERBOT_DATA_DIR."
            ) from None
        yield
    finally:
        os.close(handle)
