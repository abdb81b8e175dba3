"""Ctrl-C as a stop."""

import asyncio
import signal
from collections.abc import Iterator
from contextlib import contextmanager

from bot.core.inputs import Person
from bot.engine.handle import ThreadHandle


@contextmanager
def ctrl_c_stops(thread: ThreadHandle, by: Person) -> Iterator[None]:
    """With no run to stop, or one that is stopping already, it leaves as usual."""
    loop = asyncio.get_running_loop()
    usual = signal.getsignal(signal.SIGINT)
    stops: list[asyncio.Task[bool]] = []

    def interrupt() -> None:
        run = thread.state.run
        if run and not run.stop:
            stops.append(loop.create_task(thread.stop(by=by)))
        elif callable(usual):
            usual(signal.SIGINT, None)

    signal.signal(signal.SIGINT, lambda *_: loop.call_soon_threadsafe(interrupt))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, usual)
        for stop in stops:
            stop.cancel()
