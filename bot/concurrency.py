"""Tasks and threads with an owner: what `asyncio` leaves to each program."""

import asyncio
import logging
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from queue import SimpleQueue
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")
log = logging.getLogger(__name__)


class Tasks:
    """Owns background tasks. Unlike in a task group, one that fails does not take the rest with it."""

    def __init__(self, *expected: type[Exception]) -> None:
        """A task may end with an `expected` error, which is reported in another way."""
        self._expected = expected
        self._running: set[asyncio.Task[None]] = set()
        self._closed = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running.add(task)
        task.add_done_callback(self._finished)
        if self._closed:
            task.cancel()
        return task

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._running.discard(task)
        error = None if task.cancelled() else task.exception()
        if error and not isinstance(error, self._expected):
            log.error("A background task failed.", exc_info=error)

    async def close(self) -> None:
        self._closed = True
        for task in self._running:
            task.cancel()
        while self._running:
            await asyncio.wait(self._running)


class DaemonPool(ThreadPoolExecutor):
    """Takes work for as long as the process lives.

    Python's own pool refuses work once the main thread has ended, though other threads may still be running Agents.
    This derives from it only because an event loop accepts nothing else as its default executor.
    """

    def __init__(self, size: int, name: str) -> None:
        super().__init__(size, name)
        self._size = size
        self._name = name
        self._started = 0
        self._starting = threading.Lock()
        self._idle = threading.Semaphore(0)
        self._waiting: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()

    def submit(self, work: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> Future[T]:
        result: Future[T] = Future()
        self._waiting.put((result, partial(work, *args, **kwargs)))
        with self._starting:
            if not self._idle.acquire(blocking=False) and self._started < self._size:
                self._started += 1
                threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        return result

    def _serve(self) -> None:
        while True:
            self._carry_out(*self._waiting.get())
            self._idle.release()

    @staticmethod
    def _carry_out(result: Future[T], work: Callable[[], T]) -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except BaseException as error:
                result.set_exception(error)


_slow_work = DaemonPool(32, "steerbot-slow")


async def in_own_thread(work: Callable[[], T]) -> T:
    """For what can take seconds, and would keep every other thread's short calls waiting in the loop's small pool."""
    return await asyncio.get_running_loop().run_in_executor(_slow_work, work)


async def uninterrupted(work: Awaitable[T]) -> T:
    """Lets `work` finish, however often the caller is cancelled, and only then passes the cancellation on."""
    task = asyncio.ensure_future(work)
    cancellation = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancellation = error
    if cancellation:
        raise cancellation from (None if task.cancelled() else task.exception())
    return task.result()
