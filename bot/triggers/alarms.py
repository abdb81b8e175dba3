"""One timer for any number of named times. While none is near, it costs one wake-up a minute."""

import asyncio
import heapq
from collections.abc import Callable

from bot.core.clock import Clock

_LONGEST_SLEEP = 60  # the wall clock can jump, and the machine can sleep


class Alarms:
    def __init__(self, clock: Clock, ring: Callable[[str], None]) -> None:
        self._clock = clock
        self._ring = ring
        self._times: dict[str, float] = {}
        self._heap: list[tuple[float, str]] = []  # also holds times that have been replaced
        self._timer: asyncio.TimerHandle | None = None
        self._is_closed = False

    def set(self, name: str, at: float) -> None:
        """It rings once, at the earliest time that it has been set to."""
        if self._is_closed or at >= self._times.get(name, float("inf")):
            return
        self._times[name] = at
        heapq.heappush(self._heap, (at, name))
        if self._heap[0] == (at, name):
            self._sleep()

    def close(self) -> None:
        self._is_closed = True
        if self._timer:
            self._timer.cancel()

    def look(self) -> None:
        while self._heap and self._heap[0][0] <= self._clock.now():
            at, name = heapq.heappop(self._heap)
            if self._times.get(name) == at:
                del self._times[name]
                self._ring(name)
        self._sleep()

    def _sleep(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._heap:
            seconds = min(self._heap[0][0] - self._clock.now(), _LONGEST_SLEEP)
            self._timer = asyncio.get_running_loop().call_later(seconds, self.look)
