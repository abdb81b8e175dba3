"""After a gap, reads what people did meanwhile. Until a thread has, it starts no tool."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from bot.chat.adapter import CLOCK_SKEW, Operation, Refused, Unreachable
from bot.chat.budget import Urgency
from bot.chat.postroom import Lane
from bot.core.errors import SteerbotError
from bot.core.events import CaughtUp
from bot.core.inputs import Message, Reaction, ThreadRef
from bot.core.posts import APPROVING
from bot.core.rules import prompts
from bot.engine.intake import refusal_mark

if TYPE_CHECKING:
    from bot.engine.link import Link, LiveThread

T = TypeVar("T")
log = logging.getLogger(__name__)
_RECONNECT_SECONDS = 60
_RETRY_DELAYS = (0.25, 1.0)
_LOOK_BACK = 7 * 86_400  # how old a missed mention may be
_RECENTLY_IDLE = 86_400


class CatchUp:
    def __init__(self, link: "Link") -> None:
        self._link = link
        self.online = asyncio.Event()
        self._connection = 0  # changes when the link goes up or down
        self._gap_ended = float("inf")
        self._sweep: asyncio.Task[None] | None = None
        self._reading: dict[str, asyncio.Task[None]] = {}
        self._stale: set[str] = set()  # threads for which a reading that is under way began too early

    def connected(self) -> None:
        self._connection, self._gap_ended = self._connection + 1, time.time()
        self.online.set()
        if self._sweep:
            self._sweep.cancel()
        self._sweep = self._link.tasks.spawn(self._everything())

    def disconnected(self) -> None:
        if self.online.is_set():
            self._connection, self._gap_ended = self._connection + 1, float("inf")
            self.online.clear()

    def behind(self, thread: "LiveThread") -> bool:
        if thread.caught_up_in is None:
            return thread.state.cursor < self._gap_ended
        return thread.caught_up_in != self._connection or thread.state.ref.key in self._stale

    def fell_behind(self, thread: "LiveThread") -> None:
        thread.caught_up_in = -1
        self._stale.add(thread.state.ref.key)

    def again(self, thread: "LiveThread") -> None:
        self.fell_behind(thread)
        self._link.tasks.spawn(self.thread(thread))

    async def thread(self, thread: "LiveThread") -> None:
        key = thread.state.ref.key
        while self.behind(thread):
            if key not in self._reading:
                self._reading[key] = self._link.tasks.spawn(self._read_thread(thread))
            await asyncio.shield(self._reading[key])

    async def _read_thread(self, thread: "LiveThread") -> None:
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECONNECT_SECONDS):
                    while not self.online.is_set():  # it may drop again before this task wakes
                        await self.online.wait()
            connection = self._connection
            self._stale.discard(thread.state.ref.key)
            try:
                if not self.online.is_set():
                    raise Unreachable("The connection is still down.")
                await self._advance(thread)
            except SteerbotError as error:
                log.warning("Cannot catch up. %s", error, extra={"thread_key": thread.state.ref.key})
                await thread.persist(prompts.distrust_approval)
                if self.online.is_set():  # otherwise the next connection does it
                    self._keep_trying(partial(self._advance, thread))
            thread.caught_up_in = connection
        finally:
            del self._reading[thread.state.ref.key]

    async def _advance(self, thread: "LiveThread") -> None:
        until = time.time()
        await self._apply_missed(thread)
        await thread.transact(lambda tx: tx.emit(CaughtUp(until)))

    def _keep_trying(self, work: Callable[[], Awaitable[None]]) -> None:
        """In the background, since the next connection may be days away."""

        async def attempt() -> None:
            with suppress(Refused):
                await work()

        Lane(self._link.room, attempt).kick()

    async def _apply_missed(self, thread: "LiveThread") -> None:
        """Messages first, then stops and denials, and approvals last."""
        state, adapter = thread.state, self._link.adapter
        urgency = Urgency.PROMPT if state.run else Urgency.PROGRESS
        since = min([state.cursor - CLOCK_SKEW, *(entry.at for entry in state.inbox.values())])  # for their edits
        await self._submit(await self.read("read", state.ref, urgency, partial(adapter.history, state.ref, since)))
        if not (run := thread.state.run):
            return
        task = next((entry.source for entry in thread.state.entries("task")), "")
        pages = list(run.prompt.pages) if run.prompt else []
        reactions: list[Reaction] = []
        for message_id in filter(None, (*pages, run.card_id, task)):
            try:
                reactions += await self.read("reactions", state.ref, urgency, partial(adapter.reactions, message_id))
            except Refused:
                if message_id in pages:  # any other message may simply have been deleted
                    raise
        for reaction in sorted(reactions, key=lambda reaction: reaction.emoji in APPROVING):
            # On an earlier page, an approval may have been given before the rest was there to read.
            if reaction.emoji not in APPROVING or [reaction.message_id] == pages[-1:]:
                await self._link.submit(reaction)

    async def read(self, operation: Operation, ref: ThreadRef, urgency: Urgency, call: Callable[[], Awaitable[T]]) -> T:
        """A request that is safe to repeat."""
        for delay in _RETRY_DELAYS:
            try:
                return await self._link.room.budget.spend(operation, ref, urgency, call)
            except Unreachable:
                await asyncio.sleep(delay)
        return await self._link.room.budget.spend(operation, ref, urgency, call)

    async def _submit(self, messages: Sequence[Message]) -> None:
        link = self._link
        for message in messages:
            if message.at > (await link.engine.journal.mark(refusal_mark(link, message)) or 0):
                await link.submit(message)

    async def _everything(self) -> None:
        """A run that needs its own thread caught up does not wait for this."""
        link, journal, name = self._link, self._link.engine.journal, self._link.adapter.name
        mark, until = f"caught up {name}", time.time()
        since = await journal.mark(mark)
        if since is None:  # on a first start, nothing was missed
            await journal.advance_mark(mark, until)
            return

        async def threads(refs: Sequence[ThreadRef]) -> None:
            for ref in refs:
                thread = await link.thread(ref)
                if thread.state.since is not None:
                    await self.thread(thread)

        async def mentions() -> None:
            # Never past what retention may have removed, or an old request would look new.
            oldest = until - min(_LOOK_BACK, link.engine.settings.retention_days * 86_400 or _LOOK_BACK)
            await self._submit(await link.adapter.missed(max(since, oldest), await journal.channels(name)))
            await journal.advance_mark(mark, until)

        async def mentions_or_later() -> None:
            try:
                await mentions()
            except SteerbotError as error:
                log.warning("Cannot look for missed mentions on %s. %s", name, error)
                self._keep_trying(mentions)

        live = await journal.threads(name, "live")
        await asyncio.gather(mentions_or_later(), threads(live))
        for status in ("kept", "idle"):
            await threads(await journal.threads(name, status, after=until - _RECENTLY_IDLE))
