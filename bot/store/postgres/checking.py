"""What `steerbot doctor` can learn of a database without changing it."""

from dataclasses import dataclass

from bot.store.postgres import migrating
from bot.store.postgres.database import Database

_SERVER = """
    SELECT split_part(current_setting('server_version'), ' ', 1), current_setting('fsync')::boolean,
        coalesce(has_schema_privilege(current_schema(), 'CREATE'), false)
"""


@dataclass(frozen=True, slots=True)
class Findings:
    version: str
    flushes: bool
    can_create: bool
    format: int
    threads: int


async def look_at(url: str) -> Findings:
    async with Database.open(url) as database:
        [(version, flushes, can_create)] = await database.query(_SERVER)
        format = await migrating.format_of(database)
        if not format:
            return Findings(version, flushes, can_create, format, threads=0)
        await migrating.require_no_move(database)
        [(threads,)] = await database.query("SELECT count(*) FROM threads")
        return Findings(version, flushes, can_create, format, threads)
