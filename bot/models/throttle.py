"""Bounds the calls to one model by its provider's answers. There is none until the provider refuses some."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, nullcontext
from math import inf

from bot.models.base import Request
from bot.models.failures import AttemptFailed
from bot.slots import Slots

LONGEST_BACKOFF = 60  # seconds; a provider that asks for more is given up on
WAITING = "waiting for the model's provider to take more requests"
_GROWTH = 0.1  # of a slot for each answer, so a tenth more in each round of calls
_FORGET_AFTER = 60  # seconds without a refusal


class Throttle(Slots):
    def __init__(self, backoff: float) -> None:
        """`backoff` is the shortest wait after a refusal, in seconds."""
        super().__init__()
        self.answers = 0
        self._backoff = backoff
        self._refused_at = 0.0

    @asynccontextmanager
    async def turn(self, request: Request, *, is_retry: bool) -> AsyncIterator[None]:
        ends_a_pause = request.is_steered and not is_retry and self.size < 1  # as a steer ends any back-off
        must_wait = self.is_full and not ends_a_pause
        if must_wait:
            request.on_wait(WAITING)
        slot = self.held_by(request.requester, first=request.is_steered or is_retry)
        async with nullcontext() if ends_a_pause else slot:
            if must_wait:
                request.on_wait("")
            try:
                yield
            except AttemptFailed as failure:
                if failure.is_overload and failure.retry_after <= LONGEST_BACKOFF:
                    self._refused(max(failure.retry_after, self._backoff))
                raise
            self._answered()

    def lift(self) -> None:
        self.resize(inf)

    def _refused(self, seconds: float) -> None:
        """What it has taken is the most that it takes. If that is nothing, one call tries again in time."""
        loop = asyncio.get_running_loop()
        self._refused_at = loop.time()
        self.resize(min(self.size, max(0, self.taken - 1)))
        if self.size < 1:
            loop.call_later(seconds, lambda: self.resize(max(1, self.size)))

    def _answered(self) -> None:
        self.answers += 1
        if not self._waiting and asyncio.get_running_loop().time() > self._refused_at + _FORGET_AFTER:
            self.lift()
        else:
            self.resize(self.size + max(_GROWTH, 1 / max(1, self.size)))
