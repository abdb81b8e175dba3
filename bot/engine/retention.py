"""Removes threads that have been idle for longer than the retention setting, with their files."""

import asyncio
import logging
from functools import partial

from bot.core.errors import SteerbotError
from bot.core.inputs import ThreadRef
from bot.engine.shared import DAY, LoadThread, Shared

log = logging.getLogger(__name__)


class Retention:
    def __init__(self, *, shared: Shared, platform: str, load: LoadThread) -> None:
        self._journal = shared.journal
        self._workspaces = shared.workspaces
        self._clock = shared.clock
        self._seconds = shared.retention_seconds
        self._platform = platform
        self._load = load

    async def sweep_daily(self) -> None:
        while self._seconds:
            await self.sweep(idle_since=self._clock.now() - self._seconds)
            await asyncio.sleep(DAY)

    async def sweep(self, idle_since: float) -> None:
        for ref in await self._journal.threads(self._platform, "idle", before=idle_since):
            try:
                await self.erase(ref, idle_since)
            except SteerbotError as error:
                log.warning("Cannot remove an old thread. %s", error, extra={"thread_key": ref.key})

    async def erase(self, ref: ThreadRef, idle_since: float) -> None:
        thread = await self._load(ref)
        await thread.erase_if_idle(partial(self._workspaces.remove, ref.key), idle_since)
