"""Rings the bell and shows a desktop notification when a loop needs a person, and remembers how the loop ended."""

import asyncio
import html
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from bot.core.events import PromptOpened, Record, RunEnded
from bot.core.spec import LoopJob
from bot.core.state import Run, Thread
from bot.core.text import brief, visible
from bot.engine.handle import ThreadHandle
from bot.workspace.base import WorkspaceError
from bot.workspace.process import call

_SECONDS = 5
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


class Alerts:
    def __init__(self, title: str) -> None:
        self.end: RunEnded | None = None  # of the last iteration, which a follow-up may have come after
        self._title = title
        self._sending: list[asyncio.Task[None]] = []

    @asynccontextmanager
    async def listening(self, thread: ThreadHandle) -> AsyncIterator[None]:
        try:
            with thread.events(self._hear):
                yield
        finally:
            await asyncio.gather(*self._sending)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        for record in records:
            match record.event:
                case RunEnded() as end if _is_iteration(thread.last_run):
                    self.end = end
                    if end.outcome == "blocked":
                        self._alert(f"Blocked: {end.text}")
                case PromptOpened(question=question) if _is_iteration(thread.run):
                    self._alert(question)

    def _alert(self, text: str) -> None:
        first_line = text.partition("\n")[0]
        self._sending.append(asyncio.create_task(self._send(visible(brief(first_line, 200)))))

    async def _send(self, text: str) -> None:
        argv = ["notify-send", "--", self._title, html.escape(text, quote=False)]  # its body is markup
        if sys.platform == "darwin":
            argv = ["osascript", "-e", _APPLESCRIPT, self._title, text]
        with suppress(OSError):
            await asyncio.to_thread(os.write, 2, b"\a")
        with suppress(WorkspaceError):  # no desktop here
            await call(*argv, timeout=_SECONDS)


def _is_iteration(run: Run | None) -> bool:
    return run is not None and isinstance(run.spec.job, LoopJob)
