"""Keeps one runner going for each run that has work to do, and lets running calls finish at a shutdown."""

import asyncio
import logging
from contextlib import suppress
from functools import partial

from bot.concurrency import Tasks
from bot.core.errors import Replaced
from bot.core.state import Thread
from bot.core.tenure import Tenure
from bot.core.text import count
from bot.engine.shared import Shared
from bot.run.chat import Chat
from bot.run.disks import Disk
from bot.run.runner import Runner
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)
_LAST_POSTS_SECONDS = 2


class Runners:
    def __init__(self, shared: Shared, tenure: Tenure) -> None:
        self._shared = shared
        self._tenure = tenure
        self._tasks = Tasks(Replaced)
        self._in_service = asyncio.Event()
        self._is_shut_down = False
        self._working: dict[str, tuple[StoredThread, asyncio.Task[None]]] = {}

    def start(self) -> None:
        if not self._is_shut_down:  # an adapter may be run again while the last calls finish
            self._in_service.set()

    def wake(self, thread: StoredThread, chat: Chat, *, recovering: bool = False) -> None:
        if thread.ref.key in self._working or not _has_work(thread.state):
            return
        shared = self._shared
        disk = Disk(shared.disk, shared.workspaces)
        runner = Runner(
            thread, chat, shared.journal, shared.slots, shared.lulls, shared.resolve, self._in_service, disk
        )
        task = self._tasks.spawn(runner.work(recovering=recovering))
        self._working[thread.ref.key] = thread, task
        task.add_done_callback(partial(self._left, thread, chat))

    def _left(self, thread: StoredThread, chat: Chat, task: asyncio.Task[None]) -> None:
        del self._working[thread.ref.key]
        if not task.cancelled() and self._tenure.holds:
            self.wake(thread, chat)

    async def shut_down(self, seconds: float) -> None:
        """Nothing new starts, running calls get `seconds` to finish, and runs stay in the journal."""
        working = [] if self._is_shut_down else list(self._working.values())
        self._is_shut_down = True
        self._in_service.clear()
        busy = sum(_is_busy(thread.state) for thread, _ in working)
        if busy and seconds and self._tenure.holds:
            log.info("Shutting down. Running calls in %s have %g s to finish.", count(busy, "thread"), seconds)
        try:
            with suppress(TimeoutError, Replaced):
                async with asyncio.timeout(seconds), self._tenure.lasting():
                    await asyncio.gather(*(_let_finish(thread, runner) for thread, runner in working))
        finally:
            await self._tasks.close()


def _has_work(thread: Thread) -> bool:
    """A run that waits for a person has none, unless one of its calls is still to be accounted for."""
    return thread.run is not None and (not thread.run.awaits_person or bool(thread.acting_calls()))


def _is_busy(thread: Thread) -> bool:
    """A model call is not waited for: the next process makes it again."""
    return thread.run is not None and bool(thread.acting_calls() or thread.run.stop)


async def _let_finish(thread: StoredThread, runner: asyncio.Task[None]) -> None:
    thread.check_conditions()  # a worker's model call ends now, though another worker's tool runs on
    was_busy = _is_busy(thread.state)
    while await thread.commit(lambda tx: _is_busy(tx.thread)):
        await thread.until(lambda: not _is_busy(thread.state))
    runner.cancel()  # an external agent that is only thinking would otherwise go on to act
    if not was_busy:
        return
    with suppress(TimeoutError):  # such as the notice of a stop that came meanwhile
        async with asyncio.timeout(_LAST_POSTS_SECONDS):
            await thread.until(lambda: not thread.state.outbox)
