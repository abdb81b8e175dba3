"""After a gap, reads what people did meanwhile. Until a thread has, it starts no tool."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import TypeVar

from bot.chat.adapter import CLOCK_SKEW, Refused, Unreachable
from bot.chat.client import ChatClient
from bot.chat.opening import find_place
from bot.chat.rate_limits import Urgency
from bot.concurrency import Tasks
from bot.core.errors import Replaced, SteerbotError, StoreError
from bot.core.events import CaughtUp
from bot.core.inputs import UNPLACED, Message, Reaction, ThreadRef
from bot.core.posts import APPROVING
from bot.core.rules import early_stops, prompts
from bot.engine.gaps import Gaps
from bot.engine.intake import Intake
from bot.engine.shared import DAY, LoadThread, Shared
from bot.store.thread import StoredThread

T = TypeVar("T")
log = logging.getLogger(__name__)
_RECONNECT_SECONDS = 60
_JOURNAL_RETRY_SECONDS = 5
_LOOK_BACK = 7 * DAY  # how old a missed mention may be
_RECENTLY_IDLE = DAY
_MARK_EVERY = 60
_STILL_IN_FLIGHT = 600  # Slack goes on retrying an event for six minutes


class CatchUp:
    def __init__(
        self, *, shared: Shared, client: ChatClient, gaps: Gaps, intake: Intake, load: LoadThread, tasks: Tasks
    ) -> None:
        self._journal = shared.journal
        self._clock = shared.clock
        # Never past what retention may have removed, or an old request would look new.
        self._look_back = min(_LOOK_BACK, shared.retention_seconds or _LOOK_BACK)
        self._client = client
        self._platform = client.adapter.name
        self._gaps = gaps
        self._intake = intake
        self._load = load
        self._tasks = tasks
        self._sweep: asyncio.Task[None] | None = None
        self._readings: dict[str, asyncio.Task[None]] = {}
        self._mark = f"caught up {self._platform}"
        self._holds = 0
        self._first_swept_at: float | None = None
        self._marked_at: float | None = None  # None until the latest sweep has found the missed mentions

    def sweep(self) -> None:
        """Catches up on everything, in the background. A run that needs its own thread does not wait for that."""
        if self._sweep:
            self._sweep.cancel()
        self.hold_mark()
        self._sweep = self._tasks.spawn(despite_the_journal(partial(self._everything, self._holds)))

    def include(self, refs: Collection[ThreadRef]) -> None:
        """A sweep leaves out threads that have long been idle."""
        self._tasks.spawn(despite_the_journal(partial(self._threads, refs)))

    def hold_mark(self) -> None:
        """Something may have been lost, so the mark stays where it is until a later sweep has looked."""
        self._holds += 1
        self._marked_at = None

    def keep_up(self) -> None:
        """Events are arriving, so the next gap need not be read from further back than this."""
        now = self._clock.now()
        is_due = self._marked_at is not None and now - self._marked_at > _MARK_EVERY
        if is_due and self._gaps.online.is_set() and self._client.limits.sees_gaps:
            self._marked_at = now
            self._tasks.spawn(self._advance_mark(now - _STILL_IN_FLIGHT))

    async def _advance_mark(self, at: float) -> None:
        with suppress(StoreError):  # an older mark only costs more reading
            await self._journal.advance_mark(self._mark, at)

    def again(self, thread: StoredThread) -> None:
        self._gaps.fell_behind(thread)
        self._tasks.spawn(self.thread(thread))

    async def thread(self, thread: StoredThread) -> None:
        key = thread.ref.key
        while self._gaps.is_behind(thread):
            if key not in self._readings:
                self._readings[key] = self._tasks.spawn(self._read_once(thread))
            await asyncio.shield(self._readings[key])

    async def _read_once(self, thread: StoredThread) -> None:
        try:
            await self._wait_for_connection()
            if not self._gaps.is_behind(thread):  # the connection was resumed
                return
            period = self._gaps.begin_reading(thread)
            await self._read_or_distrust(thread)
            self._gaps.end_reading(thread, period)
        finally:
            del self._readings[thread.ref.key]

    async def _wait_for_connection(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(_RECONNECT_SECONDS):
                while not self._gaps.online.is_set():  # it may drop again before this task wakes
                    await self._gaps.online.wait()

    async def _read_or_distrust(self, thread: StoredThread) -> None:
        try:
            if not self._gaps.online.is_set():
                raise Unreachable("The connection is still down.")
            await self._read(thread)
        except SteerbotError as error:
            log.warning("Cannot catch up. %s", error, extra={"thread_key": thread.ref.key})
            await thread.commit(prompts.distrust_approval)
            if self._gaps.online.is_set():
                self._keep_trying(partial(self._read, thread))
            else:  # so that the next connection does it
                self._gaps.rule_out_resuming()

    def _keep_trying(self, work: Callable[[], Awaitable[None]]) -> None:
        """In the background, since the next connection may be days away."""

        async def attempt() -> None:
            with suppress(Refused):
                await work()

        self._client.on_demand(attempt).request()

    async def _read(self, thread: StoredThread) -> None:
        """Messages first, then stops and denials, and approvals last."""
        if not await find_place(thread, self._client):
            return
        until = self._clock.now()
        urgency = Urgency.PROMPT if thread.state.run else Urgency.PROGRESS
        unread_since = [entry.at for entry in thread.state.inbox.values()]  # for their edits
        since = min([thread.state.cursor - CLOCK_SKEW, *unread_since])
        reread = partial(self._client.adapter.reread, thread.ref, since, early_stops.watched(thread.state))
        reading = await self._client.read("read", thread.ref, urgency, reread)
        await self._submit(reading.messages)
        await self._read_reactions(thread, urgency, reading.reactions)
        await thread.transact(lambda tx: tx.emit(CaughtUp(until)))

    async def _read_reactions(
        self, thread: StoredThread, urgency: Urgency, known: Mapping[str, Sequence[Reaction]]
    ) -> None:
        pages = early_stops.prompt_pages(thread.state)
        reactions: list[Reaction] = []
        for message_id in early_stops.watched(thread.state):
            if message_id in known:
                reactions += known[message_id]
                continue
            fetch = partial(self._client.adapter.reactions, message_id)
            try:
                reactions += await self._client.read("reactions", thread.ref, urgency, fetch)
            except Refused:
                if message_id in pages:  # any other message may simply have been deleted
                    raise
        for reaction in sorted(reactions, key=lambda reaction: reaction.emoji in APPROVING):
            # On an earlier page, an approval may have been given before the rest was there to read.
            is_on_last_page = reaction.message_id in pages[-1:]
            if reaction.is_ours:
                await thread.transact(partial(early_stops.obey_sign, sign=reaction), durable=True)
            elif reaction.emoji not in APPROVING or is_on_last_page:
                await self._intake.submit(reaction)

    async def _submit(self, messages: Sequence[Message]) -> None:
        for message in messages:
            if not await self._intake.was_refused(message):
                await self._intake.submit(message)

    async def _everything(self, holds: int) -> None:
        until = self._clock.now()
        earlier_sweep = self._first_swept_at  # it may have failed, or been cut short, before it stored a mark
        self._first_swept_at = earlier_sweep or until
        since = await self._journal.mark(self._mark) or earlier_sweep
        if since is None:  # on a first start, nothing was missed
            await self._journal.advance_mark(self._mark, until)
            self._marked_at = until
            return
        live = await self._journal.threads(self._platform, "live")
        covered: Collection[str] = ()

        async def read_mentions() -> None:
            nonlocal covered
            channels = await self._journal.channels(self._platform)
            start = max(since, until - self._look_back)
            skip = {ref.id for ref in live if not ref.id.startswith(UNPLACED)}
            survey = await self._client.adapter.survey(start, channels, skip=skip)
            await self._submit(survey.messages)
            # The next survey compares the mark with the platform's clock, which may be behind ours.
            await self._journal.advance_mark(self._mark, until - CLOCK_SKEW)
            covered = survey.covered
            if holds == self._holds:
                self._marked_at = until

        await asyncio.gather(self._now_or_later(read_mentions), self._threads(live))
        recently = until - _RECENTLY_IDLE
        await self._threads(await self._journal.threads(self._platform, "kept", after=recently))
        idle = await self._journal.threads(self._platform, "idle", after=recently)
        await self._threads([ref for ref in idle if ref.id not in covered], covered)

    async def _now_or_later(self, read_mentions: Callable[[], Awaitable[None]]) -> None:
        try:
            await read_mentions()
        except SteerbotError as error:
            log.warning("Cannot look for missed mentions on %s. %s", self._platform, error)
            self._keep_trying(read_mentions)

    async def _threads(self, refs: Collection[ThreadRef], covered: Collection[str] = ()) -> None:
        for ref in refs:
            thread = await self._load(ref)
            # One that is stored by an alias shows its platform's id only now.
            if thread.state.since is not None and thread.ref.id not in covered:
                await self.thread(thread)


async def despite_the_journal(work: Callable[[], Awaitable[T]]) -> T:
    while True:
        try:
            return await work()
        except Replaced:
            raise
        except StoreError as error:
            log.warning("Cannot catch up yet. %s", error)
            await asyncio.sleep(_JOURNAL_RETRY_SECONDS)
