"""Keeps the platform's own busy indicator in step with a thread."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from bot.chat.adapter import Activity, Refused
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.core.events import CardPosted, PageSent, Record, StopRequested
from bot.store.thread import StoredThread


class Indicator:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._updates = client.on_demand(self._update)
        self._shown: Activity | None = None
        self._lapse: asyncio.TimerHandle | None = None

    def reset(self) -> None:
        """For when what the platform shows is not known."""
        self._shown = None
        self._updates.request()

    def hear(self, records: Sequence[Record]) -> None:
        # A stop may come from the indicator's own button, which changes what it shows.
        was_stopped = any(isinstance(record.event, StopRequested) for record in records)
        has_posted = any(isinstance(record.event, CardPosted | PageSent) for record in records)
        if was_stopped or (has_posted and self._can_lapse()):  # a post ends a typing indicator
            self.reset()
        elif self._thread.state.cards and self._wanted() != self._shown:
            self._updates.request()

    def _wanted(self) -> Activity:
        if self._thread.state.run is None:
            return "idle"
        return "waiting" if self._thread.state.run.awaits_person else "working"

    def _can_lapse(self) -> bool:
        return bool(self._client.limits.activity_seconds) and self._wanted() == "working"

    async def _update(self) -> None:
        if self._lapse:
            self._lapse.cancel()
        while self._thread.state.is_placed and self._wanted() != self._shown:
            await self._client.call("status", self._thread.ref, Urgency.PROGRESS, self._show)
        if self._can_lapse():
            self._lapse = asyncio.get_running_loop().call_later(self._client.limits.activity_seconds, self.reset)

    async def _show(self) -> None:
        wanted = self._wanted()
        self._shown = wanted  # first, so that a reset during the call counts
        try:
            with suppress(Refused):
                await self._client.adapter.show_activity(self._thread.ref, wanted)
        except BaseException:
            self._shown = None
            raise
