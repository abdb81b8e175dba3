"""Blocking work that ends soon after its caller is cancelled, and before the caller goes on."""

import asyncio
import fcntl
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from typing import TypeVar

from bot.concurrency import in_own_thread, uninterrupted

T = TypeVar("T")
Check = Callable[[], None]  # raises `Halted` once the work is no longer wanted

_LOCK_INTERVAL = 0.005


class Halted(Exception):
    pass


async def haltable(work: Callable[[Check], T]) -> T:
    cancelled = threading.Event()

    def check() -> None:
        if cancelled.is_set():
            raise Halted

    running = asyncio.ensure_future(in_own_thread(lambda: work(check)))
    try:
        await asyncio.wait([running])
    finally:
        cancelled.set()
        if not running.done():
            await uninterrupted(asyncio.wait([running]))
        running.exception()  # after a cancellation, nobody else would collect it
    return running.result()


@asynccontextmanager
async def entered_in_thread(manager: AbstractContextManager[T]) -> AsyncIterator[T]:
    """Enters and leaves a block whose edges do I/O. What was entered is left, whenever a cancellation comes."""
    entered = ExitStack()
    try:
        yield await uninterrupted(asyncio.to_thread(entered.enter_context, manager))
    finally:
        await uninterrupted(asyncio.to_thread(entered.close))


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def wait_for_lock(descriptor: int, check: Check) -> None:
    while not try_lock(descriptor):
        check()
        time.sleep(_LOCK_INTERVAL)
