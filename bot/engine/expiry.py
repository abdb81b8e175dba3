"""Closes prompts whose time is up. The deadlines are in the database, so a waiting thread costs no memory."""

import asyncio
import logging
import math
import time
from contextlib import suppress
from typing import TYPE_CHECKING

from bot.core.errors import StoreError
from bot.core.inputs import ThreadRef
from bot.core.rules import prompts

if TYPE_CHECKING:
    from bot.engine.link import Link

log = logging.getLogger(__name__)
_LONGEST_SLEEP = 60  # the wall clock can jump, and a look can fail


class Expiry:
    def __init__(self, link: "Link") -> None:
        self._link = link
        self._next = math.inf
        self._sooner = asyncio.Event()
        self._closing: set[str] = set()

    def expect(self, deadline: float) -> None:
        if deadline < self._next:
            self._next = deadline
            self._sooner.set()

    async def watch(self) -> None:
        journal, platform = self._link.engine.journal, self._link.adapter.name
        while True:
            self._sooner.clear()
            self._next, now = math.inf, time.time()
            try:
                for ref in await journal.threads_due(platform, now):
                    if ref.key not in self._closing:
                        self._closing.add(ref.key)
                        self._link.tasks.spawn(self._close(ref))
                upcoming = await journal.next_deadline(platform, now)
                self._next = min(self._next, upcoming or math.inf)
            except StoreError as error:
                log.warning("Cannot look for expired prompts. %s", error)
            with suppress(TimeoutError):
                # Not `wait_for`: on Python 3.11 it swallows a cancellation that comes as the event is set.
                async with asyncio.timeout(min(self._next - time.time(), _LONGEST_SLEEP)):
                    await self._sooner.wait()

    async def _close(self, ref: ThreadRef) -> None:
        try:
            thread = await self._link.thread(ref)
            await self._link.catch_up.thread(thread)  # an answer may be waiting in the gap
            await thread.persist(prompts.expire)
        finally:
            self._closing.remove(ref.key)
        if deadline := thread.state.deadline:
            self.expect(deadline)
