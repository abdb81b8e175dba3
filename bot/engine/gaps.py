"""Knows which threads may have missed something while the platform's connection was down."""

import asyncio
import itertools
import math
from weakref import WeakKeyDictionary

from bot.core.clock import Clock
from bot.store.thread import StoredThread

_NEVER = -1


class Gaps:
    def __init__(self, clock: Clock) -> None:
        self.online = asyncio.Event()
        self._clock = clock
        self._period = 0  # changes whenever the connection goes up or down
        self._periods = itertools.count(1)
        self._last_gap_ended = math.inf
        self._before_gap: tuple[int, float] | None = None  # the period and `_last_gap_ended`, while it may be resumed
        self._read_in: WeakKeyDictionary[StoredThread, int] = WeakKeyDictionary()  # the period of its last reading
        self._stale: set[str] = set()  # threads for which a reading that is under way began too early

    def connected(self) -> None:
        self._period = next(self._periods)
        self._last_gap_ended = self._clock.now()
        self._before_gap = None
        self.online.set()

    def resume(self) -> bool:
        """Goes on as if there had been no gap. False if something has come to depend on there being one."""
        if self._before_gap is None:
            return False
        self._period, self._last_gap_ended = self._before_gap
        self._before_gap = None
        self.online.set()
        return True

    def rule_out_resuming(self) -> None:
        self._before_gap = None

    def disconnected(self) -> None:
        if self.online.is_set():
            self._before_gap = self._period, self._last_gap_ended
            self._period = next(self._periods)
            self._last_gap_ended = math.inf
            self.online.clear()

    def is_behind(self, thread: StoredThread) -> bool:
        if thread not in self._read_in:
            return thread.state.cursor < self._last_gap_ended
        return self._read_in[thread] != self._period or thread.ref.key in self._stale

    def fell_behind(self, thread: StoredThread) -> None:
        """For a gap of this thread's own, such as a message that could not be stored."""
        self._read_in[thread] = _NEVER
        self._stale.add(thread.ref.key)

    def begin_reading(self, thread: StoredThread) -> int:
        """Returns what `end_reading` needs."""
        self._stale.discard(thread.ref.key)
        return self._period

    def end_reading(self, thread: StoredThread, period: int) -> None:
        self._read_in[thread] = period
