"""A run while something is working on it: what jobs, drivers and the gate are given."""

import asyncio
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from bot.core.events import Checkpointed, Event
from bot.core.posts import Upload
from bot.core.rules.runs import Ending
from bot.core.state import Run, Thread
from bot.core.text import count, dollars, duration
from bot.core.transaction import Tx
from bot.engine.profile import Profile
from bot.store.thread import Interrupted
from bot.tools.base import Tool
from bot.workspace.local import LocalWorkspace

if TYPE_CHECKING:
    from bot.engine.link import LiveThread

T = TypeVar("T")


class RunOver(Exception):
    def __init__(self, ending: Ending) -> None:
        self.ending = ending


class Dormant(Exception):
    """The run waits for a person. Its task ends, and their response starts a new one from the journal."""


class Session:
    def __init__(self, thread: "LiveThread") -> None:
        self.thread, self.link, self.engine = thread, thread.link, thread.link.engine
        self.tools: dict[str, Tool] = {}
        self._has_slot = False
        self._slot_lock, self._checkpoint_lock = asyncio.Lock(), asyncio.Lock()
        self._kept_awake = 0

    @property
    def state(self) -> Thread:
        return self.thread.state

    @property
    def run(self) -> Run:
        return self.thread.state.live_run

    @cached_property
    def profile(self) -> Profile:
        return self.engine.profile_for(self.state.ref)

    @cached_property
    def workspace(self) -> LocalWorkspace:
        return self.engine.workspaces.get(self.state.ref.key, self.profile.workspace)

    async def commit(self, rule: Callable[[Tx], T], *, durable: bool = False) -> T:
        return await self.thread.persist(rule, durable=durable)

    async def record(self, *events: Event) -> None:
        def emit(tx: Tx) -> None:
            for event in events:
                tx.emit(event)

        await self.commit(emit)

    def unless(self, condition: Callable[[], object] = lambda: False) -> AbstractAsyncContextManager[None]:
        """Cancels the body and raises `Interrupted` on a stop, or when `condition` holds."""
        return self.thread.unless(lambda: self.run.stop or condition())

    async def fetch_steers(self) -> None:
        if self.profile.before_step:
            with suppress(Interrupted):
                async with self.unless():
                    await self.profile.before_step()

    def check_stop(self) -> None:
        if self.run.stop:
            raise RunOver(Ending("stopped"))

    async def check_budget(self) -> None:
        run, limits = self.run, self.engine.settings
        if run.steps >= limits.max_steps:
            reason = f"this run has taken {count(run.steps, 'step')} (STEERBOT_MAX_STEPS)."
        elif run.seconds >= limits.max_run_seconds:
            reason = f"this run has worked for {duration(run.seconds)} (STEERBOT_MAX_RUN_SECONDS)."
        elif 0 < limits.max_run_cost <= run.cost:
            reason = f"this run has spent {dollars(run.cost)} (STEERBOT_MAX_RUN_COST)."
        elif 0 < limits.max_daily_cost <= (today := await self.engine.journal.spent_today(time.time())):
            reason = f"all runs have spent {dollars(today)} today, in UTC (STEERBOT_MAX_DAILY_COST)."
        else:
            return
        raise RunOver(Ending("out of budget", reason=reason))

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        self.thread.progress.doing(activity)
        try:
            yield
        finally:
            self.thread.progress.doing("")

    async def take_slot(self) -> None:
        async with self._slot_lock:
            if not self._has_slot:
                waiting = "waiting for one of the other runs to finish" if self.engine.slots.locked() else ""
                with self.doing(waiting), suppress(Interrupted):
                    async with self.unless():
                        self._has_slot = await self.engine.slots.acquire()
        self.check_stop()

    def leave_slot(self) -> None:
        if self._has_slot:
            self._has_slot = False
            self.engine.slots.release()

    @contextmanager
    def awake(self) -> Iterator[None]:
        """For work that has live parts, such as workers or a process: waits stay in memory instead of `Dormant`."""
        self._kept_awake += 1
        try:
            yield
        finally:
            self._kept_awake -= 1

    async def wait(self) -> None:
        """Until the open prompt closes, holding no slot; or, with none open, until anything changes."""
        if not self.run.open_prompt:
            await self.thread.changed()
        elif not self._kept_awake:
            raise Dormant
        else:
            self.leave_slot()
            await self.thread.until(lambda: not self.run.open_prompt)
            await self.take_slot()

    async def checkpoint(self) -> None:
        """Before the run first changes the workspace."""
        async with self._checkpoint_lock:
            if not self.run.checkpointed:
                await self.workspace.checkpoint(self.run.id)
                await self.record(Checkpointed())

    async def upload(self, name: str, data: bytes) -> Upload:
        """Keeps a copy to post, with known secrets masked."""
        folder = self.engine.uploads(self.state.ref) / f"{time.time_ns():x}"

        def write() -> None:
            folder.parent.parent.mkdir(mode=0o700, exist_ok=True)
            folder.mkdir(parents=True)
            (folder / name).write_bytes(self.engine.clean_file(data))

        await asyncio.to_thread(write)
        return Upload(name, str(folder / name))
