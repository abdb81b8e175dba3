"""Opens the journal that the settings name. The driver that is not used is not imported."""

from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.store.journal import Journal


def open_journal(settings: Settings, *, temporary: bool = False) -> AbstractAsyncContextManager[Journal]:
    """A `temporary` journal goes with its process, so it is never the shared one.

    Raises `SetupError`, or `StoreError` if a database server cannot be reached.
    """
    if settings.database_url and not temporary:
        require_driver()
        from bot.store.postgres.journal import PostgresJournal

        return PostgresJournal.open(settings.database_url.get_secret_value(), settings.data_dir, settings.lease_seconds)
    from bot.store.sqlite import SqliteJournal

    return SqliteJournal.open(settings.data_dir, temporary=temporary)


def require_driver() -> None:
    if not find_spec("asyncpg"):
        raise SetupError("STEERBOT_DATABASE_URL needs an extra. Install it: pip install 'steerbot[postgres]'")
