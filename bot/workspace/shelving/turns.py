"""Keeps two bot processes from running one project's set-up side by side.

It only spares work. If both ever think that it is their turn, the heads still let only one of them publish.
"""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bot.concurrency import uninterrupted
from bot.core.errors import StoreError
from bot.core.shelf import Shelf

POLL_SECONDS = 0.2
BEAT_SECONDS = 2
SILENCE_SECONDS = 10  # after which the other process is taken for dead
_BUILDER = "builder"


@asynccontextmanager
async def turn_to_build(shelf: Shelf, scope: str) -> AsyncIterator[None]:
    await _wait_for_turn(shelf, scope)
    is_over = asyncio.Event()
    holding = asyncio.create_task(_hold(shelf, scope, is_over))
    try:
        yield
    finally:
        is_over.set()
        await uninterrupted(holding)


async def _wait_for_turn(shelf: Shelf, scope: str) -> None:
    last_beat = None
    heard_at = time.monotonic()
    while not await shelf.add(scope, _BUILDER, secrets.token_bytes(8)):
        beat = await shelf.get(scope, _BUILDER)
        if beat != last_beat:
            last_beat = beat
            heard_at = time.monotonic()
        elif time.monotonic() - heard_at > SILENCE_SECONDS:
            await shelf.remove(scope, [_BUILDER])
        await asyncio.sleep(POLL_SECONDS)


async def _hold(shelf: Shelf, scope: str, is_over: asyncio.Event) -> None:
    while not is_over.is_set():
        try:
            async with asyncio.timeout(BEAT_SECONDS):
                await is_over.wait()
        except TimeoutError:
            with suppress(StoreError):
                await shelf.put(scope, _BUILDER, secrets.token_bytes(8))
    with suppress(StoreError):
        await shelf.remove(scope, [_BUILDER])
