"""Which process runs a platform's threads."""

import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bot.core.errors import StoreError
from bot.core.tenure import Tenure
from bot.store.journal import AlreadyOwned, Candidacy
from bot.store.postgres.database import Database
from bot.store.postgres.fencing import Epochs

_TAKE = """
    INSERT INTO leases VALUES ($1, 1, $2, now(), 1)
    ON CONFLICT (platform) DO UPDATE SET epoch = leases.epoch + 1, holder = $2, renewed_at = now(), seconds = 1
    WHERE leases.seconds = 0 OR leases.holder = $2
    RETURNING epoch
"""
_RELEASE = "UPDATE leases SET seconds = 0 WHERE platform = $1 AND holder = $2"


async def leader_address(database: Database, platform: str) -> str:
    rows = await database.query("SELECT address FROM leases WHERE platform = $1 AND seconds > 0", platform)
    return next((address for (address,) in rows), "")


@asynccontextmanager
async def own(database: Database, epochs: Epochs, platform: str, candidacy: Candidacy | None) -> AsyncIterator[Tenure]:
    holder = uuid.uuid4().hex
    taken = await database.query(_TAKE, platform, holder, urgent=True)
    if not taken:
        raise AlreadyOwned(f"Another steerbot process is already running {platform} on this database. Stop it first.")
    epochs.hold(platform, taken[0][0])
    try:
        yield Tenure(platform)
    finally:
        epochs.let_go(platform)
        with suppress(StoreError):
            await database.query(_RELEASE, platform, holder, urgent=True)
