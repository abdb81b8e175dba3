"""Spaces out Python's full garbage collections, each of which stops every run while it searches all that they hold."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

_OLDEST = 2
_REST = 200  # times what the last one spent on live objects: seconds when idle, and two minutes with 1,000 runs
_NEVER = 2**30


class _Pacer:
    def __init__(self) -> None:
        self.usual = gc.get_threshold()
        self._began = 0.0
        self._resting_until: float | None = None

    def __call__(self, phase: str, info: dict[str, int]) -> None:
        if phase == "start":
            self._began = time.thread_time()
        elif info["generation"] == _OLDEST:
            seconds = time.thread_time() - self._began
            self._resting_until = time.monotonic() + _REST * seconds * _share_alive(info["collected"])
            young, middle, _ = self.usual
            gc.set_threshold(young, middle, _NEVER)
        elif self._resting_until is not None and time.monotonic() >= self._resting_until:
            self._resting_until = None
            gc.set_threshold(*self.usual)


def _share_alive(freed: int) -> float:
    """Time spent on garbage earns no rest, or each rest would leave more garbage and earn a longer one."""
    alive = len(gc.get_objects())
    return alive / (alive + freed) if freed else 1


@contextmanager
def paced_collections() -> Iterator[None]:
    """It acts on the whole process, so it is not for a program that uses the bot as a library."""
    pacer = _Pacer()
    gc.callbacks.append(pacer)
    try:
        yield
    finally:
        gc.callbacks.remove(pacer)
        gc.set_threshold(*pacer.usual)
