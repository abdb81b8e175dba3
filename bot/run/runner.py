"""Works on a thread's live run until it ends or waits for a person. Whatever happens, it gets a stated ending."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

from bot.core.errors import RecordRefused, Replaced, SteerbotError
from bot.core.events import RunRecovered
from bot.core.inputs import ThreadRef
from bot.core.rules import budget, calls, endings
from bot.core.rules.endings import Ending
from bot.core.spec import RunSpec
from bot.run import access
from bot.run.chat import Chat
from bot.run.context import Dormant, RunContext, RunOver
from bot.run.disks import Disk, settle_on
from bot.run.lulls import Lulls
from bot.run.processes import owning_processes
from bot.run.profile import Profile
from bot.run.slot import Slot
from bot.slots import Slots
from bot.store.journal import Journal
from bot.store.thread import Interrupted, StoredThread

log = logging.getLogger(__name__)
_PAUSE_AFTER_FAULT = 5


@dataclass(frozen=True, slots=True)
class RunSetup:
    profile: Profile
    # It must be able to start again from the journal at any point: after a crash, a long wait, or a late steer.
    job: Callable[[RunContext], Awaitable[Ending]]


# Turns a stored spec into what carries it out. It raises `SetupError` for one that this process cannot.
Resolver: TypeAlias = Callable[[ThreadRef, RunSpec], RunSetup]


@dataclass(frozen=True, slots=True)
class Runner:
    thread: StoredThread
    chat: Chat
    journal: Journal
    slots: Slots
    lulls: Lulls
    resolve: Resolver
    in_service: asyncio.Event
    disk: Disk

    async def work(self, *, recovering: bool) -> None:
        """`recovering` is for a run that an earlier process was working on."""
        try:
            if run := await self.thread.commit(lambda tx: tx.thread.run):  # its start may not have been stored
                with self.thread.tenure.acting():
                    await self._see_through(Slot(self.slots, run.requester.id), recovering)
        except (Dormant, Replaced):
            return
        except Exception:
            log.exception("Cannot end a run.", extra={"thread_key": self.thread.ref.key})
            await asyncio.sleep(_PAUSE_AFTER_FAULT)  # a new runner starts as soon as this one leaves

    async def _see_through(self, slot: Slot, recovering: bool) -> None:
        try:
            while not await self._end(await self._attempt(slot, recovering)):
                recovering = False
        finally:
            slot.give_back()

    async def _end(self, ending: Ending) -> bool:
        try:
            return await self.thread.commit(partial(endings.end, ending=ending))
        except RecordRefused as error:
            return await self.thread.commit(partial(endings.end, ending=Ending("failed", reason=str(error))))

    async def _attempt(self, slot: Slot, recovering: bool) -> Ending:
        try:
            return await self._do_job(slot, recovering)
        except Dormant:
            raise
        except Interrupted:
            return Ending("stopped")
        except RunOver as over:
            return over.ending
        except SteerbotError as error:
            return Ending("failed", reason=str(error))
        except Exception as error:
            run = self.thread.state.live_run.id
            log.exception("A run failed.", extra={"thread_key": self.thread.ref.key, "run": run})
            return Ending("failed", reason=f"an internal error ({type(error).__name__}); the log has it as run {run}.")

    async def _do_job(self, slot: Slot, recovering: bool) -> Ending:
        await self._wait_for_service()
        setup = self.resolve(self.thread.ref, self.thread.state.live_run.spec)
        context = RunContext(
            thread=self.thread,
            chat=self.chat,
            profile=setup.profile,
            journal=self.journal,
            slot=slot,
            lulls=self.lulls,
            in_service=self.in_service,
        )
        if recovering or context.state.acting_calls():
            await context.workspace.reap()
            await context.commit(calls.record_cut_short)
        await settle_on(self.disk, context)
        await context.take_turn()
        async with context.stoppable():
            await access.recheck(self.thread, self.chat)
        context.check_stop()
        if recovering:
            if ending := budget.restarted_too_often(context.run):
                return ending
            await context.record(RunRecovered())
        async with owning_processes(context):
            return await setup.job(context)

    async def _wait_for_service(self) -> None:
        """A stop needs no service: it is honoured while the process is starting or shutting down too."""
        with suppress(Interrupted):
            async with self.thread.cancel_when(lambda: self.thread.state.live_run.stop):
                await self.lulls.wait()
                await self.in_service.wait()
