"""Slack's threads as the bot needs them: where a reply goes, and in which order inputs are handled."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from adapters.slack.ids import ts_of
from bot.core.inputs import ThreadRef


class ThreadRoots:
    """A DM is one conversation to the engine, but in an agent app every DM is a thread, and a reply must pick one."""

    def __init__(self, dms_are_threads: bool) -> None:
        self._dms_are_threads = dms_are_threads
        self._last_written: dict[str, str] = {}  # by DM channel

    def note_message(self, thread: ThreadRef, root_ts: str) -> None:
        if thread.direct and self._dms_are_threads:
            self._last_written[thread.channel] = root_ts

    def get(self, thread: ThreadRef) -> str | None:
        """The `thread_ts` for a reply; None for the top level."""
        if thread.direct:
            return self._last_written.get(thread.channel)
        return ts_of(thread.id)


class InputOrder:
    """Each input is handled in a task of its own, so a ✅ could overtake the "wait" that came before it."""

    def __init__(self) -> None:
        self._latest: dict[str, dict[ThreadRef | None, asyncio.Event]] = {}  # by channel and thread; set when done

    @asynccontextmanager
    async def after_earlier(self, channel: str, thread: ThreadRef | None) -> AsyncIterator[None]:
        """Waits for the thread's earlier inputs; or, where Slack names no thread, for the whole channel's."""
        latest = self._latest.setdefault(channel, {})
        earlier = []
        if thread is None:
            earlier = list(latest.values())
        elif thread in latest:
            earlier = [latest[thread]]
        done = asyncio.Event()
        latest[thread] = done
        try:
            for event in earlier:
                await event.wait()
            yield
        finally:
            done.set()
            if latest[thread] is done:
                del latest[thread]
