"""One platform's place in the engine. It is the `Port` that an adapter sees, and it outlives any one adapter."""

import logging
from collections.abc import Collection, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from uuid import uuid4

from bot.chat.adapter import Adapter, Echo
from bot.chat.client import ChatClient
from bot.concurrency import Tasks
from bot.core.errors import Replaced, StoreError
from bot.core.inputs import Input, ThreadRef, place_marker
from bot.core.masking import masked
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.core.rules import early_stops
from bot.core.tenure import Tenure
from bot.engine.cache import ThreadCache
from bot.engine.catch_up import CatchUp, despite_the_journal
from bot.engine.deafness import Deafness
from bot.engine.expiry import Expiry
from bot.engine.gaps import Gaps
from bot.engine.intake import Intake
from bot.engine.live_thread import LiveThread
from bot.engine.outage import Outage
from bot.engine.retention import Retention
from bot.engine.runners import Runners
from bot.engine.shared import Shared, notes_of
from bot.engine.thread_chat import ThreadChat
from bot.engine.triggering import NoTriggers, TriggerPort
from bot.store.appending import if_slow
from bot.store.patience import patient
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)


class Connection:
    def __init__(self, shared: Shared, adapter: Adapter, policy: Policy, tenure: Tenure) -> None:
        self.platform = adapter.name
        self.tenure = tenure
        self.triggers: TriggerPort = NoTriggers()
        self._shared = shared = replace(shared, journal=patient(shared.journal, tenure))
        self._policy = policy
        self._tasks = Tasks(Replaced)
        self._threads = ThreadCache(self._new_thread)
        self._unresumed: set[str] = set()
        self._gaps = Gaps(shared.clock)
        self.client = ChatClient(adapter, shared.mask, self._tasks, tenure)
        self._deafness = Deafness(shared, self.client, self._tasks)
        self._outage = Outage(
            journal=shared.journal,
            client=self.client,
            load=self.load,
            tasks=self._tasks,
            on_end=self._catch_up_after_outage,
        )
        self._runners = Runners(shared, tenure)
        self.retention = Retention(shared=shared, platform=self.platform, load=self.load)
        self._intake = Intake(
            shared=shared,
            policy=policy,
            client=self.client,
            gaps=self._gaps,
            load=self.load,
            knows=self._has_thread,
            triggers=lambda: self.triggers,
            tasks=self._tasks,
        )
        self._catch_up = CatchUp(
            shared=shared, client=self.client, gaps=self._gaps, intake=self._intake, load=self.load, tasks=self._tasks
        )
        self._expiry = Expiry(
            shared=shared, platform=self.platform, catch_up=self._catch_up, load=self.load, tasks=self._tasks
        )

    async def open(self) -> None:
        """Loads what an earlier process left. No run works until `run` is called."""
        live = await self._shared.journal.threads(self.platform, "live")
        self._unresumed = {ref.key for ref in live}
        for ref, stop in (await self._shared.journal.noted_stops(live)).items():
            self._threads.get(ref).stored.hold_stop(stop)
        self._tasks.spawn(self._load_all(live))
        self._tasks.spawn(self._expiry.watch())
        self._tasks.spawn(self.retention.sweep_daily())

    async def shut_down(self, seconds: float) -> None:
        """Ends the work on this platform. Inputs are still stored until `close`, so a stop still works."""
        await self._runners.shut_down(seconds)

    async def close(self) -> None:
        try:
            await self.shut_down(seconds=0)
        finally:
            await self._tasks.close()

    async def run(self) -> None:
        """Lets runs work, and runs the adapter until it ends. Raises `Replaced` once the tenure has.

        The adapter ends with the tenure, since a platform may give each event to only one of those who listen.
        """
        self._runners.start()
        async with self.tenure.lasting():
            await self.client.adapter.run(self)

    def adapter_failed(self) -> None:
        """Runs go on, and their posts wait until another adapter has connected."""
        self.client.ready.clear()
        self.disconnected()
        self._gaps.rule_out_resuming()

    def replace_policy(self, policy: Policy) -> None:
        """It holds from this moment, and the work that waits in each live thread is checked against it."""
        is_changed = policy != self._policy
        self._policy = self._intake.policy = policy
        for thread in self._threads.in_memory():
            thread.stored.platform_policy = policy
            thread.stored.check_conditions()
        if is_changed:
            self._tasks.spawn(despite_the_journal(self._recheck_live_threads))

    async def _recheck_live_threads(self) -> None:
        for ref in await self._shared.journal.threads(self.platform, "live"):
            stored = await self.load(ref)
            self._tasks.spawn(self._threads.get(stored.ref).recheck_access())

    def replace_adapter(self, adapter: Adapter) -> None:
        self.client.adapter = adapter

    @property
    def is_online(self) -> bool:
        return self._gaps.online.is_set() and not self._deafness.is_deaf

    async def wait_until_ready(self) -> None:
        await self.client.ready.wait()

    async def open_thread(self, channel: str, post: Post) -> ThreadRef:
        """Posts at the top level of a channel, and returns the thread under that message."""
        return await self.client.adapter.open_thread(channel, masked(post, self._shared.mask), uuid4().hex[:24])

    async def submit(self, item: Input) -> Post | None:
        is_at_risk = self.tenure.can_end and early_stops.may_stop(item)
        hold_stop = partial(self._hold_stop, item)
        try:
            with if_slow(hold_stop) if is_at_risk else nullcontext():
                return masked(await self._intake.submit(item), self._shared.mask)
        except Exception as error:
            self._catch_up.hold_mark()  # the platform's retries may run out
            if isinstance(error, StoreError):
                self._outage.missed(item)
                if is_at_risk:
                    hold_stop()
            raise

    def _hold_stop(self, item: Input) -> None:
        """A database that is away cannot even be asked which thread a stop is for."""
        rule = partial(early_stops.try_on, item=masked(item, self._shared.mask))
        for thread in self._threads.in_memory():
            if early_stops.is_meant_for(thread.stored.state, item):
                thread.stored.look_for_stop(rule)

    def _catch_up_after_outage(self, missed: Collection[ThreadRef]) -> None:
        self._gaps.rule_out_resuming()
        self._declare_gap()
        self._catch_up.include(missed)

    async def knows(self, thread: ThreadRef) -> bool:
        return self.triggers.watches(thread.channel) or await self._has_thread(thread)

    async def _has_thread(self, thread: ThreadRef) -> bool:
        loaded = self._threads.peek(thread)
        if loaded and loaded.stored.state.since is not None:
            return True
        if self.tenure.can_end and any(each.stored.ref.id == thread.id for each in self._working_under_alias()):
            return True  # without the database, so that a stop reaches it during an outage
        return await self._shared.journal.has_thread(thread) or await self._stored_as(thread) is not None

    def _working_under_alias(self) -> list[LiveThread]:
        return [each for each in self._threads.in_memory() if each.stored.ref.alias and each.stored.state.run]

    async def _stored_as(self, thread: ThreadRef) -> ThreadRef | None:
        """For a thread that was in the journal before its platform had it."""
        return await self._shared.journal.thread_of(self.platform, place_marker(thread.id))

    def connected(self) -> None:
        self.client.ready.set()
        self._gaps.connected()
        self._catch_up.sweep()

    def disconnected(self) -> None:
        self._gaps.disconnected()

    def resumed(self) -> None:
        if not self._gaps.resume():
            self.connected()

    def heard(self, echo: Echo | None = None) -> None:
        if self._deafness.is_deaf:
            self._declare_gap()
        self._deafness.hear()
        self._catch_up.keep_up()

    def deaf(self) -> None:
        if self._gaps.online.is_set():  # otherwise the silence has a known cause
            self._deafness.notice()
            self._declare_gap()

    def _declare_gap(self) -> None:
        if self._gaps.online.is_set():
            self.connected()

    async def load(self, ref: ThreadRef) -> StoredThread:
        thread = self._threads.get(ref)
        await thread.stored.load()
        state = thread.stored.state
        may_have_alias = state.since is None and state.is_placed and ref != notes_of(self.platform, ref.channel)
        if may_have_alias and (alias := await self._stored_as(ref)):
            return await self.load(alias)
        if ref.key in self._unresumed:
            self._unresumed.remove(ref.key)
            thread.resume()
            if not thread.all_are_allowed():
                self._tasks.spawn(thread.recheck_access())
        return thread.stored

    async def _load_all(self, refs: Sequence[ThreadRef]) -> None:
        for ref in refs:
            try:
                await despite_the_journal(partial(self.load, ref))
            except Replaced:
                return
            except Exception:  # one unreadable thread must not strand the others
                log.exception("Cannot resume a thread.", extra={"thread_key": ref.key})

    def _new_thread(self, ref: ThreadRef) -> LiveThread:
        shared = self._shared
        stored = StoredThread(ref, shared.journal, self._policy, shared.clock, shared.mask, self.tenure)
        stored.on_stop_held = self._outage.see_stop_stored
        chat = ThreadChat(
            stored, client=self.client, journal=shared.journal, gaps=self._gaps, catch_up=self._catch_up, load=self.load
        )
        return LiveThread(stored, chat, self._runners, self._expiry, shared.listeners)
