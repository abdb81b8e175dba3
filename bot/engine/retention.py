"""Folds the files of threads that are idle, and removes those idle for longer than the retention setting."""

import asyncio
import logging
from functools import partial

from bot.core.errors import SteerbotError
from bot.core.inputs import TERMINAL, ThreadRef
from bot.engine.shared import DAY, LoadThread, Shared

log = logging.getLogger(__name__)
FOLD_AFTER = 50 * 60
FOLD_INTERVAL = 10 * 60


class Retention:
    def __init__(self, *, shared: Shared, platform: str, load: LoadThread) -> None:
        self._journal = shared.journal
        self._workspaces = shared.workspaces
        self._clock = shared.clock
        self._seconds = shared.retention_seconds
        self._platform = platform
        self._load = load

    async def sweep_daily(self) -> None:
        async with asyncio.TaskGroup() as chores:
            chores.create_task(self._keep_sweeping())
            chores.create_task(self._keep_folding())

    async def _keep_folding(self) -> None:
        while True:
            await asyncio.sleep(FOLD_INTERVAL)
            await self.fold(idle_since=self._clock.now() - FOLD_AFTER)

    async def fold(self, idle_since: float) -> None:
        try:
            idle = await self._journal.threads(self._platform, "idle", before=idle_since)
            await self._workspaces.remove_unused_projects()
        except SteerbotError as error:
            log.warning("Cannot tidy the data folder. %s", error)
            return
        for ref in idle:
            if ref.channel == TERMINAL:  # there a person is told where the files are, and may go and look
                continue
            try:
                await self._workspaces.fold(ref.key)
            except SteerbotError as error:
                log.warning("Cannot fold an idle thread's files. %s", error, extra={"thread_key": ref.key})

    async def _keep_sweeping(self) -> None:
        while self._seconds:
            await self.sweep(idle_since=self._clock.now() - self._seconds)
            await asyncio.sleep(DAY)

    async def sweep(self, idle_since: float) -> None:
        try:
            idle = await self._journal.threads(self._platform, "idle", before=idle_since)
        except SteerbotError as error:
            log.warning("Cannot look for old threads. %s", error)
            return
        for ref in idle:
            try:
                await self.erase(ref, idle_since)
            except SteerbotError as error:
                log.warning("Cannot remove an old thread. %s", error, extra={"thread_key": ref.key})

    async def erase(self, ref: ThreadRef, idle_since: float) -> None:
        thread = await self._load(ref)
        await thread.erase_if_idle(partial(self._workspaces.remove, ref.key), idle_since)
