"""Opens the store that the settings name. The driver that is not used is not imported."""

import asyncio
from contextlib import AbstractAsyncContextManager, nullcontext
from importlib.util import find_spec

from bot.config.settings import Settings
from bot.core.errors import MissingExtra
from bot.store import folders
from bot.store.journal import Journal
from bot.store.logins import Logins


def database_url(settings: Settings) -> str:
    """Empty for SQLite. Raises `SetupError` if its driver is missing."""
    url = settings.database_url.get_secret_value() if settings.database_url else ""
    if url and not find_spec("asyncpg"):
        raise MissingExtra("STEERBOT_DATABASE_URL", "postgres")
    return url


def open_journal(settings: Settings, *, temporary: bool = False) -> AbstractAsyncContextManager[Journal]:
    """A `temporary` journal goes with its process, so it is never the shared one.

    Raises `SetupError`, or `StoreError` if a database server cannot be reached.
    """
    if not temporary and (url := database_url(settings)):
        from bot.store.postgres.journal import PostgresJournal

        return PostgresJournal.open(url, settings.data_dir, settings.lease_seconds)
    from bot.store.sqlite import SqliteJournal

    return SqliteJournal.open(settings.data_dir, temporary=temporary)


async def has_journal(settings: Settings, *, current: bool = False) -> bool:
    """It creates none. With `current`, only one counts that opening would not migrate."""
    if url := database_url(settings):
        from bot.store.postgres import migrating

        version = await migrating.format_at(url)
        return version == migrating.FORMAT if current else version > 0
    from bot.store import database

    if current:
        return await asyncio.to_thread(database.is_current, settings.data_dir)
    return await asyncio.to_thread(folders.has_sqlite, settings.data_dir)


def open_logins(settings: Settings) -> AbstractAsyncContextManager[Logins | None]:
    """None where they are kept in the data folder."""
    if url := database_url(settings):
        from bot.store.postgres.logins import PostgresLogins

        return PostgresLogins.open(url)
    return nullcontext()
