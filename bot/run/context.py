"""A run while something is working on it: what jobs, drivers and the gate are given."""

import asyncio
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import BinaryIO, TypeVar

from bot.core.effects import Rule, rule_for, stricter
from bot.core.events import Checkpointed, Event
from bot.core.policy import Policy, Spending
from bot.core.posts import Upload
from bot.core.recall import Recalled
from bot.core.rules import budget, calls
from bot.core.rules.endings import Ending
from bot.core.state import Run, Thread
from bot.core.text import duration
from bot.core.transaction import Transaction
from bot.run.chat import Chat
from bot.run.confining import Confiner
from bot.run.losses import Losses
from bot.run.lulls import Lulls
from bot.run.profile import Profile
from bot.run.slot import Slot
from bot.run.writes import WriteDesk
from bot.store.journal import Journal
from bot.store.thread import Interrupted, StoredThread
from bot.tools.background import Background
from bot.tools.base import Tool

T = TypeVar("T")
BACKGROUND_WAIT_SECONDS = 30 * 60


class RunOver(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Dormant(Exception):
    """The run waits for a person. Its task ends, and their response starts a new one from the journal."""


class RunContext:
    def __init__(
        self,
        *,
        thread: StoredThread,
        chat: Chat,
        profile: Profile,
        journal: Journal,
        slot: Slot,
        lulls: Lulls,
        in_service: asyncio.Event,
    ) -> None:
        """`in_service` is cleared when the process begins to shut down."""
        self.thread = thread
        self.chat = chat
        self.lulls = lulls
        self.profile = profile
        self.workspace = profile.workspace
        self.clock = thread.clock
        self.mask = thread.mask  # the journal masks whole texts, so this is for one that is cut or goes to a file
        self.tools: dict[str, Tool] = {}
        self.background = Background(self.workspace, profile.masker, chat.show_background)
        self.writes = WriteDesk(
            thread,
            chat,
            profile.services,
            may_start=in_service.is_set,
            upload=self.upload,
            on_asked=slot.give_back,  # a command may wait for minutes, and the next step takes its turn again
        )
        self.services = profile.services.client(self.writes, self.workspace) if profile.services else None
        self.confiner = Confiner(thread, self.workspace, self.background)
        self.losses = Losses(thread, self.workspace)
        self._journal = journal
        self._slot = slot
        self._in_service = in_service
        self._checkpointing = asyncio.Lock()
        self._kept_awake = 0

    @property
    def state(self) -> Thread:
        return self.thread.state

    @property
    def run(self) -> Run:
        return self.thread.state.live_run

    @property
    def policy(self) -> Policy:
        return self.thread.policy

    def rule_for(self, tool: str) -> Rule | None:
        """A change of the operator's rules reaches a working run only if it is stricter."""
        rule = rule_for(tool, self.profile.rules)
        latest = self.profile.latest_rules
        return stricter(rule, rule_for(tool, latest())) if latest else rule

    @property
    def is_shutting_down(self) -> bool:
        return not self._in_service.is_set()

    async def commit(self, rule: Callable[[Transaction], T], *, durable: bool = False) -> T:
        return await self.thread.commit(rule, durable=durable)

    async def record(self, *events: Event) -> None:
        await self.thread.record(*events)

    def stoppable(self, or_when: Callable[[], object] = lambda: False) -> AbstractAsyncContextManager[None]:
        """Cancels the body and raises `Interrupted` on a stop, or when the condition holds."""
        return self.thread.cancel_when(lambda: self.run.stop or or_when())

    def make_way_if_steered(self, name: str) -> bool:
        """Whether a steer waits for that history. If so, other runs' routine work waits for it."""
        is_steered = calls.steer_holds(self.state, name)
        if is_steered:
            self.lulls.make_way(self.run.id)
        return is_steered

    def check_stop(self) -> None:
        if self.run.stop:
            raise RunOver(Ending("stopped"))

    async def check_budget(self) -> None:
        limits = self.policy.budget
        has_daily_limit = limits.daily_cost or limits.daily_tokens
        spent_today = await self._journal.spent_today(self.clock.now()) if has_daily_limit else Spending()
        if ending := budget.exhausted(self.run, limits, spent_today):
            raise RunOver(ending)
        if limit := self.policy.rules.max_daily_cost:
            spent_here = await self._journal.spent_in_channel(self.state.ref, self.clock.now())
            if ending := budget.exhausted_in_channel(limit, spent_here):
                raise RunOver(ending)

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        self.chat.show_activity(activity)
        try:
            yield
        finally:
            self.chat.show_activity("")

    async def take_turn(self) -> None:
        """Until the run holds a slot and is not paused, in a process that is not shutting down."""
        await self._take_slot()
        while self.run.pause:
            await self._rest(until=lambda: not self.run.pause)
            await self._take_slot()
        self.check_stop()

    async def _take_slot(self) -> None:
        activity = "waiting for one of the other runs to finish" if self._slot.must_wait else ""
        if not self._slot.is_held or self.is_shutting_down:
            with self.doing(activity), suppress(Interrupted):
                async with self.stoppable(lambda: self.run.pause):
                    await self._slot.take()
                    await self._in_service.wait()

    def free_slot_if_paused(self) -> None:
        if self.state.run and self.state.run.pause:
            self._slot.give_back()

    def offer_slot(self) -> None:
        """Between steps, so that one person's many runs do not keep another's first one waiting until they end."""
        if self._slot.is_owed_to_another:
            self._slot.give_back()

    @contextmanager
    def awake(self) -> Iterator[None]:
        """For work that has live parts, such as workers or a process: waits stay in memory instead of `Dormant`."""
        self._kept_awake += 1
        try:
            yield
        finally:
            self._kept_awake -= 1

    async def wait(self) -> None:
        """Until the run awaits no person, holding no slot; or, if it awaits none, until anything changes."""
        if not self.run.awaits_person or self._is_sending():
            await self.thread.changed()
        else:
            await self._rest(until=lambda: not self.run.awaits_person)
            await self.take_turn()

    def _is_sending(self) -> bool:
        return any(call.running for call in self.run.writes)

    async def _rest(self, until: Callable[[], bool]) -> None:
        if not self._kept_awake and not self.background.matters and not self._is_sending():
            raise Dormant
        self._slot.give_back()
        await self._wait_for_person(until)

    async def _wait_for_person(self, until: Callable[[], bool]) -> None:
        try:
            async with asyncio.timeout(BACKGROUND_WAIT_SECONDS if self.background.running else None):
                await self.thread.until(until)
        except TimeoutError:
            await self.end_processes(f"the run waited {duration(BACKGROUND_WAIT_SECONDS)} for a person")
            await self._wait_for_person(until)

    async def end_processes(self, reason: str) -> None:
        """All but a worker's running command."""
        await self.background.kill_all(reason)
        await self.workspace.end_sandbox(if_idle=True)

    async def checkpoint(self) -> None:
        """Before the run first changes the workspace."""
        async with self._checkpointing:
            if not self.run.checkpointed:
                await self.workspace.checkpoint(self.run.id)
                await self.record(Checkpointed())

    async def recall(self, words: str, channels: Sequence[str], limit: int, without: Sequence[str]) -> list[Recalled]:
        return await self._journal.recall(words, self.state.ref, channels, limit, without)

    def scratch_file(self) -> AbstractAsyncContextManager[BinaryIO]:
        return self._journal.scratch_file()

    async def upload(self, name: str, data: bytes) -> Upload:
        """Keeps a copy to post, with secrets masked. Bytes that are not text stay as they are."""

        def without_secrets() -> bytes:
            return self.mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

        return await self._journal.save_upload(self.state.ref, name, await asyncio.to_thread(without_secrets))
