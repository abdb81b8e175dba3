"""Ties an adapter's calls to its `run`: once that has ended, each of them raises `Unreachable` without delay."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.chat.adapter import Unreachable


class Lifetime:
    def __init__(self, platform: str) -> None:
        self._explanation = f"The connection to {platform} has ended."
        self._ended = False
        self._deadlines: set[asyncio.Timeout] = set()  # one for each call in flight

    @asynccontextmanager
    async def call(self) -> AsyncIterator[None]:
        if self._ended:
            raise Unreachable(self._explanation)
        try:
            async with asyncio.timeout(None) as deadline:
                self._deadlines.add(deadline)
                try:
                    yield
                finally:
                    self._deadlines.remove(deadline)
        except Exception:
            # Whatever closing the connection did to the call, the next adapter must get to try it again.
            if self._ended:
                raise Unreachable(self._explanation) from None
            raise

    def end(self) -> None:
        """Interrupts the calls in flight, whether they wait for an answer or sleep through a rate limit."""
        if self._ended:
            return
        self._ended = True
        now = asyncio.get_running_loop().time()
        for deadline in self._deadlines:
            deadline.reschedule(now)
