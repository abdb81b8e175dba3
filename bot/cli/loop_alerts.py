"""Rings the bell and shows a desktop notification when a loop needs a person, and remembers how the loop ended."""

import asyncio
import html
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress

from bot.core.events import PromptOpened, Record, RunEnded
from bot.core.state import Thread
from bot.core.text import brief, visible
from bot.engine.handle import ThreadHandle
from bot.loop.turning_points import turning_points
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
            await self.finish()

    async def finish(self) -> None:
        await asyncio.gather(*self._sending)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        for event in turning_points(thread, records):
            self.note(event)

    def note(self, event: RunEnded | PromptOpened) -> None:
        if isinstance(event, PromptOpened):
            self._alert(event.question)
            return
        self.end = event
        if event.outcome == "blocked":
            self._alert(f"Blocked: {event.text}")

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
