"""Slack's threads as the bot needs them: which one a message is in, and in which order inputs are handled."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

from adapters.slack.api import Json
from adapters.slack.ids import id_of, is_direct, root_ts_of, ts_of
from bot.chat.cache import Cache
from bot.core.inputs import Message, ThreadRef
from bot.core.titles import title_of


@dataclass(frozen=True, slots=True)
class Opening:
    title: str
    user: str


class Threads:
    """A thread's id is that of its first message. A DM is one thread with its channel's id, except in an agent app."""

    def __init__(self, *, is_agent: bool) -> None:
        self.is_agent = is_agent
        self.openings = Cache[str, Opening]()  # by thread, for Slack's agent sessions

    def whole_dm(self, channel: str) -> ThreadRef | None:
        if is_direct(channel) and not self.is_agent:
            return ThreadRef(platform="slack", id=channel, channel=channel, direct=True)
        return None

    def under(self, channel: str, root_ts: str) -> ThreadRef:
        own = ThreadRef(platform="slack", id=id_of(channel, root_ts), channel=channel, direct=is_direct(channel))
        return self.whole_dm(channel) or own

    def of(self, channel: str, raw: Json) -> ThreadRef:
        return self.under(channel, root_ts_of(raw))

    def note_opening(self, message: Message, user: str) -> None:
        if self.is_agent and message.thread.id not in self.openings:
            self.openings[message.thread.id] = Opening(title_of(message), user)


def root_of(thread: ThreadRef) -> str | None:
    """The `thread_ts` for a reply; None for the top level."""
    return ts_of(thread.id) or None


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
            if latest.get(thread) is done:  # a later one that was cancelled has removed it
                del latest[thread]
