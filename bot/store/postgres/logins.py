"""`Logins` in PostgreSQL.

A swap is not fenced: it cannot overwrite a successor's, and a renewed token that is not stored is a login lost.
"""

import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

from bot.store.postgres import migrating
from bot.store.postgres.database import Database

# The token of the last swap makes it safe to repeat.
_SWAP = """
    WITH made AS (
        INSERT INTO logins SELECT $1, $3, $4, $5 WHERE $2::text IS NULL
        ON CONFLICT (key) DO UPDATE SET value = $3, expires_at = $4, last_swap = $5
        WHERE logins.value IS NULL OR logins.expires_at <= $6 OR logins.last_swap = $5 RETURNING 1
    ), changed AS (
        UPDATE logins SET value = $3, expires_at = $4, last_swap = $5
        WHERE $2 IS NOT NULL AND key = $1 AND (value = $2 AND expires_at > $6 OR last_swap = $5) RETURNING 1
    ), expired AS (
        DELETE FROM logins WHERE key != $1 AND expires_at <= $6
    )
    SELECT EXISTS (TABLE made) OR EXISTS (TABLE changed)
"""
_GONE_SECONDS = 60  # for which a removed one keeps its row, and so its token


class PostgresLogins:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._has_table = False

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str) -> AsyncIterator[Self]:
        """It changes nothing in the database until the first swap."""
        async with Database.open(url) as database:
            yield cls(database)

    async def get(self, key: str) -> str | None:
        self._has_table = self._has_table or await migrating.format_of(self._database) > 0
        if not self._has_table:
            return None
        rows = await self._database.query(
            "SELECT value FROM logins WHERE key = $1 AND expires_at > $2", key, time.time()
        )
        return next((value for (value,) in rows), None)

    async def swap(self, key: str, expected: str | None, value: str | None, expires_at: float) -> bool:
        if not self._has_table:
            await migrating.migrate(self._database)
            self._has_table = True
        now = time.time()
        until = now + _GONE_SECONDS if value is None else expires_at
        [(is_stored,)] = await self._database.query(_SWAP, key, expected, value, until, uuid.uuid4(), now)
        return bool(is_stored)
