"""Paces all of a platform's requests. Threads take turns, what people wait for goes first, and the rest leaves room."""

import asyncio
import itertools
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass
from enum import Enum
from typing import TypeAlias, TypeVar

from bot.chat.adapter import Limits, Operation, Rate, RateLimited, Unreachable
from bot.core.inputs import ThreadRef

T = TypeVar("T")
# Wraps the wait for a turn and not the call, so that a request can be given up for as long as it has cost nothing.
Waiting: TypeAlias = Callable[[], AbstractAsyncContextManager[object]]

DOWNLOAD_SECONDS = 600
_CALL_SECONDS = 60
_SPARE_BURST = 0.8  # the shares that a draft leaves alone
_SPARE_QUOTA = 0.5
_FEW_BUCKETS = 64  # not worth sweeping
_UNPACED = Rate(per_second=1e9, burst=10**9, shared_by="channel")


class Urgency(Enum):
    """For how many seconds a request lets more urgent ones pass, and what share of the budget it leaves to them."""

    PROMPT = 0, 0  # and a stop's notice
    RECEIPT = 5, 0.2  # of a steer, or as a thread's first sign of life
    ANSWER = 30, 0
    BULK = 60, 0.3  # files, notices and later pages
    PROGRESS = 120, 0.3
    COURTESY = 3_600, 0.5  # what nobody would miss

    def __init__(self, yields_for: float, leaves: float) -> None:
        self.yields_for = yields_for
        self.leaves = leaves


@dataclass(frozen=True, slots=True)
class _Waiter:
    due: float
    arrival: int
    leaves: float
    turn: asyncio.Future[None]


def _now() -> float:
    return asyncio.get_running_loop().time()


class _Bucket:
    """Each part of a thread makes one request at a time, so serving in order of arrival gives threads fair turns."""

    def __init__(self, rate: Rate) -> None:
        self._rate = rate
        self._tokens = float(rate.burst)
        self._filled_at = _now()
        self._recent: deque[float] = deque()  # when the requests in the quota's window were made
        self._queues: dict[Urgency, deque[_Waiter]] = {}  # none is empty, and in each the first can go first
        self._arrivals = itertools.count()
        self._timer: asyncio.TimerHandle | None = None

    @property
    def at_rest(self) -> bool:
        self._refill()
        return not self._queues and not self._recent and self._tokens >= self._rate.burst

    @property
    def has_spare(self) -> bool:
        """Whether a request now would leave most of the budget for others."""
        self._refill()
        has_burst = self._tokens >= _SPARE_BURST * self._rate.burst
        return not self._queues and has_burst and self._wait_for(_SPARE_QUOTA) <= 0

    async def take(self, urgency: Urgency) -> None:
        turn = asyncio.get_running_loop().create_future()
        waiter = _Waiter(_now() + urgency.yields_for, next(self._arrivals), urgency.leaves, turn)
        self._queues.setdefault(urgency, deque()).append(waiter)
        self._serve()
        await turn

    def pause(self, seconds: float) -> None:
        self._tokens = 1
        self._filled_at = _now() + seconds
        self._serve()

    def _refill(self) -> None:
        now = _now()
        if (elapsed := now - self._filled_at) > 0:
            self._tokens = min(self._rate.burst, self._tokens + elapsed * self._rate.per_second)
            self._filled_at = now
        while self._recent and self._recent[0] <= now - self._rate.window:
            self._recent.popleft()

    def _wait_for(self, leaves: float) -> float:
        """Seconds until a request can be made that leaves this share of the budget."""
        rate = self._rate
        needed = 1 + math.ceil(leaves * (rate.burst - 1))
        paused_for = max(0, self._filled_at - _now())
        wait = paused_for + max(0, needed - self._tokens) / rate.per_second
        allowed = rate.quota - math.ceil(leaves * (rate.quota - 1))
        if rate.quota and len(self._recent) >= allowed:
            return max(wait, self._recent[-allowed] + rate.window - _now())
        return wait

    def _wait_of(self, waiter: _Waiter) -> float:
        """One that has yielded for long enough leaves nothing, so that no wait is endless."""
        until_due = max(waiter.due - _now(), self._wait_for(0))
        return min(self._wait_for(waiter.leaves), until_due)

    def _serve(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._refill()
        while waits := {waiter: self._wait_of(waiter) for waiter in self._first_waiters()}:
            ready = [waiter for waiter, wait in waits.items() if wait <= 0]
            if not ready:
                self._timer = asyncio.get_running_loop().call_later(min(waits.values()), self._serve)
                return
            self._tokens -= 1
            if self._rate.quota:
                self._recent.append(_now())
            min(ready, key=lambda waiter: (waiter.due, waiter.arrival)).turn.set_result(None)

    def _first_waiters(self) -> list[_Waiter]:
        for queue in self._queues.values():
            while queue and queue[0].turn.done():
                queue.popleft()
        self._queues = {urgency: queue for urgency, queue in self._queues.items() if queue}
        return [queue[0] for queue in self._queues.values()]


class RateLimiter:
    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._buckets: dict[tuple[Operation, str], _Bucket] = {}
        self._sweep_at = _FEW_BUCKETS

    async def call(
        self,
        operation: Operation,
        thread: ThreadRef,
        urgency: Urgency,
        call: Callable[[], Awaitable[T]],
        waiting: Waiting = nullcontext,
    ) -> T:
        """Makes the call when its turn comes, so that it can render the state of that moment."""
        seconds = DOWNLOAD_SECONDS if operation == "download" else _CALL_SECONDS
        while True:
            async with waiting():
                await self._bucket(operation, thread).take(urgency)
            try:
                async with asyncio.timeout(seconds):
                    return await call()
            except RateLimited as limited:
                self._bucket(operation, thread).pause(limited.retry_after)
            except TimeoutError:
                raise Unreachable(f"{thread.platform} did not answer in {seconds} s.") from None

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
