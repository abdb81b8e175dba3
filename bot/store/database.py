"""Opens the SQLite file: private to its user, and in the format that this version knows."""

import asyncio
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

import aiosqlite

from bot.core.errors import SetupError
from bot.store import folders, locks, stop_notes
from bot.store.journal import AlreadyOwned
from bot.store.schema import MIGRATIONS

FILE_NAME = folders.SQLITE_FILE
_BUSY_SECONDS = 10  # how long to wait for another process's write


async def connect(data_dir: Path) -> aiosqlite.Connection:
    path = data_dir / FILE_NAME
    try:
        await asyncio.to_thread(prepare, path)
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


def prepare(path: Path) -> None:
    """Creates or migrates the file. It blocks."""
    with locks.migrating(path.parent):
        stop_notes.prepare(path.parent)
        if not path.exists():  # closing any handle on an open database would drop SQLite's own locks
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, isolation_level=None, timeout=_BUSY_SECONDS)) as db:
            _migrate(db, path)


def is_current(data_dir: Path) -> bool:
    """Whether there is a file, and opening it would migrate nothing. It blocks."""
    path = data_dir / FILE_NAME
    with suppress(sqlite3.Error), closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True)) as db:
        return bool(db.execute("PRAGMA user_version").fetchone()[0] == len(MIGRATIONS))
    return False


def _migrate(db: sqlite3.Connection, path: Path) -> None:
    (version,) = db.execute("PRAGMA user_version").fetchone()
    if version > len(MIGRATIONS):
        raise SetupError(
            f"{path} has format {version}, and this steerbot reads up to format {len(MIGRATIONS)}. "
            "Upgrade steerbot, or set STEERBOT_DATA_DIR to another folder."
        )
    if 0 < version < len(MIGRATIONS):
        _require_no_older_process(db, path)
    db.execute("PRAGMA journal_mode = WAL")
    if version == len(MIGRATIONS):
        return
    # All in one transaction, so that after a failure the release that wrote the file can still open it.
    db.execute("BEGIN IMMEDIATE")
    for migration in MIGRATIONS[version:]:
        for statement in _statements(migration.script):
            db.execute(statement)
        if migration.rewrite_events:
            migration.rewrite_events(db, path.parent)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
    db.execute("COMMIT")
    _give_back_room(db)


def _statements(script: str) -> Iterator[str]:
    """`executescript` would commit first."""
    statement = ""
    for line in script.splitlines(keepends=True):
        statement += line
        if sqlite3.complete_statement(statement):
            yield statement
            statement = ""


def _give_back_room(db: sqlite3.Connection) -> None:
    """If most of the file has moved out of it."""
    (is_mostly_empty,) = db.execute(
        "SELECT 2 * freelist_count > page_count FROM pragma_freelist_count, pragma_page_count"
    ).fetchone()
    if is_mostly_empty:
        with suppress(sqlite3.OperationalError):  # later writes use the room in any case
            db.execute("VACUUM")


def _require_no_older_process(db: sqlite3.Connection, path: Path) -> None:
    """It could store nothing in the new format."""
    for (platform,) in db.execute("SELECT DISTINCT platform FROM threads").fetchall():
        try:
            with locks.own(path.parent, platform):
                pass
        except AlreadyOwned:
            raise SetupError(
                f"An older steerbot is running {platform} from {path.parent}. Stop it, so that this one can migrate "
                "the database."
            ) from None
