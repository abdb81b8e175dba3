"""A platform as the people on it see it. The contract suite drives every adapter through this."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field, replace

from aiohttp import web


@dataclass
class Seen:
    """A message on the platform, whoever wrote it."""

    id: str  # equals the adapter's id for it
    thread: str  # equals the adapter's `ThreadRef.id`; for a top-level message, the thread that it would open
    text: str  # as a reader sees it: escapes undone, blocks joined by newlines
    from_bot: bool = False
    buttons: list[str] = field(default_factory=list)  # labels
    reactions: list[str] = field(default_factory=list)  # the bot's own, as Unicode
    pings: list[str] = field(default_factory=list)  # who the platform would really notify ("everyone" included)
    previews: bool = False  # whether the platform would fetch a link in it
    files: dict[str, bytes] = field(default_factory=dict)


async def stream(request, data):
    """Serves a file in pieces, so that the fake holds no second copy of it."""
    response = web.StreamResponse()
    with suppress(ConnectionError):
        await response.prepare(request)
        for start in range(0, len(data), 2**16):
            await response.write(data[start : start + 2**16])
    return response


def paced(limits, speed):
    """The limits on a clock that runs `speed` times as fast; or, for None, no limits."""
    if speed is None:
        return replace(limits, rates={}, card_interval=0)
    rates = {
        name: replace(rate, per_second=rate.per_second * speed, window=rate.window / speed)
        for name, rate in limits.rates.items()
    }
    return replace(limits, rates=rates, card_interval=limits.card_interval / speed)


class Watched:
    """Lets a test wait for a state without sleeping: call `changed` after each change."""

    def __init__(self):
        self._change = asyncio.Event()

    def changed(self):
        self._change.set()
        self._change = asyncio.Event()

    async def until(self, condition, timeout=30):
        async with asyncio.timeout(timeout):
            while not (result := condition()):
                await self._change.wait()
        return result


class Stage(Watched):
    """People are named "alice", "bob" and "mallory" (full members), "guest" (not one) and "alertbot" (another bot).

    Bob alone is in the group "oncall". An action returns once the bot has taken it in (acknowledged it, where the
    platform has that), or at once if no bot is connected or `wait=False`.
    """

    name: str
    env: dict[str, str]  # settings that point a real process at this stage
    ids: dict[str, str]  # platform ids of the people and of "oncall"
    channel: str  # id of the channel in which `mention` speaks
    faults: list[str]  # requests that the real platform would have rejected as malformed; must stay empty

    async def start(self): ...
    async def close(self): ...

    def adapter(self):
        """A new real adapter for this stage, for an engine in the test's own process."""

    async def ready(self):
        """Wait until a bot is connected."""

    async def mention(self, text, user="alice", files=None, wait=True) -> Seen:
        """Address the bot at the top level of the channel. `files` maps names to bytes."""

    async def chatter(self, text, user="alice") -> Seen:
        """Start a thread in the channel without addressing the bot."""

    async def dm(self, text, user="alice") -> Seen: ...

    async def say(self, thread, text, user="alice", mention=False, to=None, files=None, wait=True) -> Seen:
        """Reply in a thread; `to` opens the message with a mention of that person."""

    async def edit(self, message, text): ...
    async def delete(self, message): ...
    async def react(self, message, emoji, user="alice"): ...

    async def click(self, message, label, user="alice") -> Seen | None:
        """Returns the private reply, if any; its buttons can be clicked too."""

    async def slash(self, text, thread=None, user="alice") -> Seen | None:
        """Use the platform's own command ("stop", "later x"), from the thread if it can. Returns the private reply."""

    async def shortcut(self, message, user="alice") -> Seen:
        """Hand a message to the bot from its menu. Returns the private reply."""

    async def alert(self, text) -> Seen:
        """Another bot posts at the top level of the channel."""

    async def voice_note(self, thread, audio) -> Seen: ...

    async def refresh(self):
        """The platform replaces the bot's connection, as it routinely does."""

    async def shut(self, thread, announced):
        """Nothing more can be posted in the thread. Unless it is `announced`, no event says so."""

    def reads(self) -> int:
        """How many requests for past messages and reactions the bot has made."""

    async def redeliver(self, message):
        """Send the message's event again."""

    async def drop(self):
        """Cut the bot's connection and refuse new ones; what people do meanwhile is never sent as events."""

    async def restore(self): ...

    def posts(self, thread) -> list[Seen]:
        """The bot's messages now in the thread, oldest first."""

    def whispers(self, user) -> list[str]:
        """What `Adapter.whisper` told that person."""

    def fail_next_send(self, how):
        """ "before": a 500, nothing posted. "after": posted, but the reply is lost. "forever": refuse from now on."""
