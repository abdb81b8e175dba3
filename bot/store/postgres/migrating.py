"""Brings a database to the format that this version knows, however many processes start at once."""

from bot.core.errors import SetupError
from bot.store.postgres.database import Database, StatementFailed
from bot.store.postgres.schema import MIGRATIONS
from bot.store.postgres.urls import SETTING

FORMAT = len(MIGRATIONS)
OWN_DATABASE = "Give steerbot an empty database that its user owns: createdb --owner=USER steerbot"
_SECONDS = 120
_LOCK = int.from_bytes(b"steerbot")
_MIGRATE = """
    DO $migration$ BEGIN
        PERFORM pg_advisory_xact_lock({lock});
        CREATE TABLE IF NOT EXISTS steerbot_format (version integer NOT NULL, is_moving_in boolean NOT NULL);
        INSERT INTO steerbot_format SELECT 0, false WHERE NOT EXISTS (SELECT FROM steerbot_format);
        IF (SELECT version FROM steerbot_format) = {version} THEN
            EXECUTE $script$ {script} $script$;
            UPDATE steerbot_format SET version = version + 1;
        END IF;
    END $migration$
"""


async def format_of(database: Database) -> int:
    """0 for a database that steerbot has not used. Raises `SetupError` for a newer format."""
    [(is_new,)] = await database.query("SELECT to_regclass('steerbot_format') IS NULL")
    [(version,)] = [(0,)] if is_new else await database.query("SELECT version FROM steerbot_format")
    if version > FORMAT:
        raise SetupError(
            f"The database in {SETTING} has format {version}, and this steerbot reads up to format {FORMAT}. "
            "Upgrade steerbot, or name another database."
        )
    return int(version)


async def format_at(url: str) -> int:
    async with Database.open(url) as database:
        return await format_of(database)


async def migrate(database: Database) -> None:
    """Each step is one statement, so it happens whole or not at all."""
    while (version := await format_of(database)) < FORMAT:
        step = _MIGRATE.format(lock=_LOCK, version=version, script=MIGRATIONS[version])
        try:
            await database.query(step, seconds=_SECONDS)
        except StatementFailed as error:
            raise SetupError(f"Cannot set up the database in {SETTING}: {error.reason}. {OWN_DATABASE}") from None


async def is_moving_in(database: Database) -> bool:
    return await database.query("SELECT is_moving_in FROM steerbot_format") == [(True,)]


async def require_no_move(database: Database) -> None:
    if await is_moving_in(database):
        raise SetupError(f"A move into the database in {SETTING} is not finished. Run `steerbot move-data` to its end.")
