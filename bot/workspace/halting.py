"""Blocking work that ends soon after its caller is cancelled, and before the caller goes on."""

import asyncio
import fcntl
import os
import threading
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, ExitStack, asynccontextmanager
from pathlib import Path
from typing import TypeVar

from bot.concurrency import in_own_thread, uninterrupted

T = TypeVar("T")
Check = Callable[[], None]  # raises `Halted` once the work is no longer wanted

_LOCK_INTERVAL = 0.01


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


@asynccontextmanager
async def locked(path: Path) -> AsyncIterator[None]:
    """Keeps other tasks and processes out of the block."""

    def touch() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()

    await asyncio.to_thread(touch)
    async with holding_lock(path, fcntl.LOCK_EX):
        yield


@asynccontextmanager
async def holding_lock(path: Path, kind: int) -> AsyncIterator[None]:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        while not try_lock(descriptor, kind):  # noqa: ASYNC110
            await asyncio.sleep(_LOCK_INTERVAL)
        yield
    finally:
        os.close(descriptor)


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
