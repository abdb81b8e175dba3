"""Notes that a platform has stopped sending events, for the log, `/health` and `steerbot doctor`."""

import logging
from contextlib import suppress

from bot.chat.client import ChatClient
from bot.concurrency import Tasks
from bot.core.errors import StoreError
from bot.engine.shared import Shared
from bot.store.journal import Journal

log = logging.getLogger(__name__)


async def deaf_since(journal: Journal, platform: str) -> float | None:
    """When a bot last found that events were missing, unless one has arrived since."""
    deaf = await journal.mark(f"deaf {platform}")
    heard = await journal.mark(f"heard {platform}")
    return deaf if deaf and deaf > (heard or 0) else None


async def note_heard(journal: Journal, platform: str, now: float) -> None:
    with suppress(StoreError):
        await journal.advance_mark(f"heard {platform}", now)


class Deafness:
    def __init__(self, shared: Shared, client: ChatClient, tasks: Tasks) -> None:
        self.is_deaf = False
        self._shared = shared
        self._client = client
        self._platform = client.adapter.name
        self._tasks = tasks
        self._has_heard = False

    def notice(self) -> None:
        self.is_deaf = True
        self._has_heard = False
        log.error("People are writing on %s, but no events arrive. %s", self._platform, self._client.limits.deaf_hint)
        self._tasks.spawn(self._note_deaf())

    def hear(self) -> None:
        if self.is_deaf:
            log.info("Events from %s are arriving again.", self._platform)
        if not self._has_heard:  # an earlier process may have been deaf too
            self._tasks.spawn(note_heard(self._shared.journal, self._platform, self._shared.clock.now()))
        self.is_deaf = False
        self._has_heard = True

    async def _note_deaf(self) -> None:
        with suppress(StoreError):
            await self._shared.journal.advance_mark(f"deaf {self._platform}", self._shared.clock.now())
