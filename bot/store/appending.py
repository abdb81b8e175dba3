"""Writes over a connection that can break. It ends with the outcome known, or else with the tenure over."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import TypeAlias

from bot.core.errors import OutcomeUnknown, PositionConflict, Replaced, StoreError
from bot.core.tenure import Tenure

Write: TypeAlias = Callable[[], Awaitable[None]]  # safe to repeat
SLOW_SECONDS = 0.5
_RETRY_SECONDS = 0.2
_LONGEST_DOUBT_SECONDS = 60


@contextmanager
def if_slow(hold_stop: Callable[[], None]) -> Iterator[None]:
    """A database across a network may not fail, but only stay silent, and a stop cannot wait for that."""
    timer = asyncio.get_running_loop().call_later(SLOW_SECONDS, hold_stop)
    try:
        yield
    finally:
        timer.cancel()


def for_certain(write: Write, tenure: Tenure) -> Awaitable[None]:
    """For what is also kept in memory. Taken for failed, a write that was stored would be doubled or overwritten."""
    return _see_through(write, tenure) if tenure.can_end else write()


async def _see_through(write: Write, tenure: Tenure) -> None:
    try:
        async with tenure.lasting():
            try:
                await _try(write)
            except OutcomeUnknown:
                await _repeat_until_known(write, tenure)
    except Replaced:
        tenure.end("another process has taken over")
        raise


async def _repeat_until_known(write: Write, tenure: Tenure) -> None:
    now = asyncio.get_running_loop().time
    give_up_at = now() + _LONGEST_DOUBT_SECONDS
    while now() < give_up_at:
        tenure.check()
        try:
            return await _try(write)
        except (PositionConflict, Replaced):
            raise
        except StoreError:  # it says nothing of the first try
            await asyncio.sleep(_RETRY_SECONDS)
    # The next tenure's epoch shuts out a try that is still on its way.
    tenure.end("the database would not say whether it had stored a write")
    return tenure.check()


async def _try(write: Write) -> None:
    written = asyncio.ensure_future(write())
    written.add_done_callback(lambda _: written.cancelled() or written.exception())  # nobody may be waiting by then
    await asyncio.shield(written)  # other threads' appends may share its write
