"""Paces all of a platform's requests. Whatever is most urgent goes first, and progress leaves some room spare."""

import asyncio
import heapq
import itertools
from collections.abc import Awaitable, Callable
from enum import IntEnum
from typing import TypeVar

from bot.chat.adapter import Limits, Operation, Rate, RateLimited, Unreachable
from bot.core.inputs import ThreadRef

T = TypeVar("T")
_CALL_TIMEOUT = 60
_SPARE_FROM = 0.8  # of a burst
_FEW_BUCKETS = 64  # not worth sweeping
_UNPACED = Rate(per_second=1e9, burst=10**9, shared_by="channel")


class Urgency(IntEnum):
    NOTICE = 0
    PROMPT = 1
    ANSWER = 2
    PROGRESS = 3


def _now() -> float:
    return asyncio.get_running_loop().time()


class _Bucket:
    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._tokens = float(rate.burst)
        self._filled_at = _now()
        self._queue: list[tuple[Urgency, int, asyncio.Future[None]]] = []
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def at_rest(self) -> bool:
        self._refill()
        return not self._queue and self._tokens >= self._rate.burst

    @property
    def has_spare(self) -> bool:
        """Whether a request now would leave most of the burst for others."""
        self._refill()
        return not self._queue and self._filled_at <= _now() and self._tokens >= max(1, _SPARE_FROM * self._rate.burst)

    async def take(self, urgency: Urgency) -> None:
        turn = asyncio.get_running_loop().create_future()
        heapq.heappush(self._queue, (urgency, next(self._arrivals), turn))
        self._serve()
        await turn

    def pause(self, seconds: float) -> None:
        self._tokens = 1
        self._filled_at = _now() + seconds

    def _refill(self) -> None:
        if (elapsed := _now() - self._filled_at) > 0:
            self._tokens = min(self._rate.burst, self._tokens + elapsed * self._rate.per_second)
            self._filled_at += elapsed

    def _serve(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._refill()
        while self._queue:
            urgency, _, turn = self._queue[0]
            needed = min(2, self._rate.burst) if urgency is Urgency.PROGRESS else 1
            paused_for = max(0, self._filled_at - _now())
            wait = paused_for + max(0, needed - self._tokens) / self._rate.per_second
            if not turn.cancelled():
                if wait > 0:
                    self._timer = asyncio.get_running_loop().call_later(wait, self._serve)
                    return
                self._tokens -= 1
                turn.set_result(None)
            heapq.heappop(self._queue)


class RateLimiter:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._buckets: dict[tuple[Operation, str], _Bucket] = {}
        self._sweep_at = _FEW_BUCKETS

    async def call(
        self, operation: Operation, thread: ThreadRef, urgency: Urgency, call: Callable[[], Awaitable[T]]
    ) -> T:
        """Makes the call when its turn comes, so that it can render the state of that moment."""
        while True:
            await self._bucket(operation, thread).take(urgency)
            try:
                async with asyncio.timeout(_CALL_TIMEOUT):
                    return await call()
            except RateLimited as limited:
                self._bucket(operation, thread).pause(limited.retry_after)
            except TimeoutError:
                raise Unreachable(f"{thread.platform} did not answer in {_CALL_TIMEOUT} s.") from None

    def has_spare(self, operation: Operation, thread: ThreadRef) -> bool:
        return self._bucket(operation, thread).has_spare

    def _bucket(self, operation: Operation, thread: ThreadRef) -> _Bucket:
        rate = self._limits.rates.get(operation, _UNPACED)
        sharers = {"bot": "", "channel": thread.channel, "thread": thread.id}[rate.shared_by]
        key = operation, sharers
        if key not in self._buckets:
            if len(self._buckets) >= self._sweep_at:
                self._buckets = {key: bucket for key, bucket in self._buckets.items() if not bucket.at_rest}
                self._sweep_at = _FEW_BUCKETS + 2 * len(self._buckets)
            self._buckets[key] = _Bucket(rate)
        return self._buckets[key]
