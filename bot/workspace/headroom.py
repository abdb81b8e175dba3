"""Bounds the commands that run at once by what this machine has to spare.

A command may need every core or none, so no fixed number suits. A few start at once, and more by what those leave.
"""

import asyncio
from typing import Protocol

import psutil

from bot.slots import Slots

LOOK_SECONDS = 0.1
_IDLE_CORE = 0.25  # of one core
_SHORT_OF_MEMORY = 1 / 8  # of all


class Gauge(Protocol):
    cores: int
    memory: int  # in bytes

    def available_memory(self) -> int: ...

    def idle_seconds(self) -> float:
        """Of all cores together, since some fixed time."""


class HostGauge:
    def __init__(self) -> None:
        self.cores = psutil.cpu_count() or 1
        self.memory = psutil.virtual_memory().total

    def available_memory(self) -> int:
        return psutil.virtual_memory().available

    def idle_seconds(self) -> float:
        return psutil.cpu_times().idle


class Headroom(Slots):
    def __init__(self, gauge: Gauge, command_memory: int) -> None:
        """`command_memory` is the most that one run's commands may use, in bytes."""
        self._gauge = gauge
        self._reserve = min(command_memory, gauge.memory * _SHORT_OF_MEMORY)
        self._most_when_busy = max(2, min(8 * gauge.cores, gauge.memory >> 30))
        self._at_once = min(2 * gauge.cores, self._most_when_busy)
        self._is_watching = False
        super().__init__(self._at_once)

    async def take(self, person: str, *, first: bool = False) -> None:
        if self.taken:
            self._has_memory()
        if self.is_full and not self._is_watching:
            self._look_later()
        await super().take(person, first=first)

    def _has_memory(self) -> bool:
        """Without it, commands run one at a time."""
        has_memory = self._gauge.available_memory() >= self._reserve
        self.resize(self._at_once if has_memory else 1)
        return has_memory

    def _look_later(self) -> None:
        self._is_watching = True
        asyncio.get_running_loop().call_later(LOOK_SECONDS, self._look, self._gauge.idle_seconds())

    def _look(self, idle_before: float) -> None:
        self._is_watching = False
        if self._has_memory():
            idle_cores = (self._gauge.idle_seconds() - idle_before) / LOOK_SECONDS
            for _ in range(min(self._further(idle_cores), sum(map(len, self._waiting.values())))):
                self._hand_out()
        if self._waiting:
            self._look_later()

    def _further(self, idle_cores: float) -> int:
        """How many more may start. Nobody's only command waits for other people's builds."""
        if idle_cores >= _IDLE_CORE:
            return min(self._at_once, 1 + int(2 * idle_cores))
        has_none = any(not self._held[person] for person in self._waiting)
        return 1 if has_none or self.taken < self._most_when_busy else 0
