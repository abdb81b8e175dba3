"""Whether this process is certainly still the only one that runs a platform. Once in doubt, it never is again."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from math import inf

from bot.core.errors import Replaced

# Unlike the event loop's clock, Linux's boot clock counts while the machine is suspended.
STEADY_CLOCK = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_acting_under: ContextVar["Tenure | None"] = ContextVar("tenure", default=None)


def steady_time() -> float:
    return time.clock_gettime(STEADY_CLOCK)


class Tenure:
    """With no `until` it rests on a lock of the kernel's, and lasts as long as its process."""

    def __init__(self, platform: str, until: float = inf, now: Callable[[], float] = steady_time) -> None:
        self.platform = platform
        self.until = until
        self.can_end = until != inf
        self.why_ended = ""
        self._now = now
        self._watchers: list[Callable[[], None]] = []

    @property
    def seconds_left(self) -> float:
        return 0 if self.why_ended else max(0, self.until - self._now())

    @property
    def holds(self) -> bool:
        """By the clock, since a process that wakes from a freeze runs other work before its timers."""
        if self.can_end and not self.seconds_left:
            self.end("its lease was not renewed in time")
        return not self.why_ended

    def check(self) -> None:
        if not self.holds:
            raise Replaced(f"This process no longer runs {self.platform}: {self.why_ended}.")

    def extend(self, until: float) -> None:
        """Too late if it has run out, since its commands are dead by then."""
        if self.holds:
            self.until = until
            self._tell_watchers()

    def end(self, why: str) -> None:
        if not self.why_ended:
            self.why_ended = why
            self._tell_watchers()

    def _tell_watchers(self) -> None:
        for watcher in tuple(self._watchers):
            watcher()

    @contextmanager
    def watched_by(self, watcher: Callable[[], None]) -> Iterator[None]:
        """`watcher` is called now, at each extension, and at the end. It must not block or raise."""
        self._watchers.append(watcher)
        try:
            watcher()
            yield
        finally:
            self._watchers.remove(watcher)

    @asynccontextmanager
    async def lasting(self) -> AsyncIterator[None]:
        """Cancels the body when the tenure ends, and raises `Replaced` once the body has unwound."""
        self.check()
        scope = asyncio.timeout(None)

        def cancel_if_ended() -> None:
            if self.why_ended and scope.when() is None:
                scope.reschedule(0)

        try:
            async with scope:
                with self.watched_by(cancel_if_ended):
                    yield
        except TimeoutError:
            self.check()
            raise

    @contextmanager
    def acting(self) -> Iterator[None]:
        """Makes it the one that `check_tenure` asks, in this task and in those that the task starts."""
        token = _acting_under.set(self)
        try:
            yield
        finally:
            _acting_under.reset(token)


def check_tenure() -> None:
    """For the last moment before something leaves the process, however deep in a library that is."""
    if tenure := _acting_under.get():
        tenure.check()
