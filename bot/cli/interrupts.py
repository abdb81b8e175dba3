"""Ctrl-C as a stop."""

import asyncio
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from bot.core.inputs import Person
from bot.engine.handle import ThreadHandle


@contextmanager
def ctrl_c_stops(thread: ThreadHandle, by: Person) -> Iterator[None]:
    """With no run to stop, or one that is stopping already, it leaves as usual."""
    stops: list[asyncio.Task[bool]] = []

    def stop_run() -> bool:
        run = thread.state.run
        if run is None or run.stop:
            return False
        stops.append(asyncio.create_task(thread.stop(by=by)))
        return True

    try:
        with on_ctrl_c(stop_run):
            yield
    finally:
        for stop in stops:
            stop.cancel()


@contextmanager
def on_ctrl_c(stop: Callable[[], bool]) -> Iterator[None]:
    """If `stop` finds nothing to stop, Ctrl-C does as usual."""
    loop = asyncio.get_running_loop()
    usual = signal.getsignal(signal.SIGINT)

    def interrupt() -> None:
        if not stop() and callable(usual):
            usual(signal.SIGINT, None)

    signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(interrupt))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
