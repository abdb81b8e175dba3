"""Ends prompts and pauses whose time is up. The deadlines are in the journal, so a waiting thread costs no memory."""

import asyncio
import logging
import math
from contextlib import suppress
from functools import partial

from bot.concurrency import Tasks
from bot.core.errors import StoreError
from bot.core.inputs import ThreadRef
from bot.core.rules import pausing, prompts
from bot.core.state import Thread
from bot.engine.catch_up import CatchUp, despite_the_journal
from bot.engine.shared import LoadThread, Shared

log = logging.getLogger(__name__)
_LONGEST_SLEEP = 60  # the wall clock can jump, and a look can fail


class Expiry:
    def __init__(self, *, shared: Shared, platform: str, catch_up: CatchUp, load: LoadThread, tasks: Tasks) -> None:
        self._journal = shared.journal
        self._clock = shared.clock
        self._platform = platform
        self._catch_up = catch_up
        self._load = load
        self._tasks = tasks
        self._next = math.inf
        self._sooner = asyncio.Event()
        self._closing: set[str] = set()

    def expect(self, thread: Thread) -> None:
        """Makes sure of waking in time for the thread's deadline, if it has one."""
        deadline = thread.deadline
        if deadline is not None and deadline < self._next:
            self._next = deadline
            self._sooner.set()

    async def watch(self) -> None:
        while True:
            self._sooner.clear()
            self._next = math.inf
            try:
                await self._look()
            except StoreError as error:
                log.warning("Cannot look for expired prompts. %s", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(min(self._next - self._clock.now(), _LONGEST_SLEEP)):
                    await self._sooner.wait()

    async def _look(self) -> None:
        now = self._clock.now()
        for ref in await self._journal.threads_due(self._platform, now):
            if ref.key not in self._closing:
                self._closing.add(ref.key)
                self._tasks.spawn(self._close(ref))
        upcoming = await self._journal.next_deadline(self._platform, now)
        self._next = min(self._next, upcoming or math.inf)

    async def _close(self, ref: ThreadRef) -> None:
        try:
            thread = await despite_the_journal(partial(self._load, ref))
            await self._catch_up.thread(thread)  # an answer may be waiting in the gap
            await thread.commit(prompts.expire)
            await thread.commit(pausing.expire)
        finally:
            self._closing.remove(ref.key)
        self.expect(thread.state)
