"""Rings the bell and shows a desktop notification when a loop needs a person, and remembers how the loop ended."""

import asyncio
import html
import os
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from bot.core.events import PromptOpened, Record, RunEnded
from bot.core.state import Thread
from bot.core.text import brief, visible
from bot.engine.engine import Engine
from bot.loop.state import Loop
from bot.workspace.base import WorkspaceError
from bot.workspace.process import call

_SECONDS = 5
_APPLESCRIPT = "on run argv\ndisplay notification (item 2 of argv) with title (item 1 of argv)\nend run"


class Alerts:
    def __init__(self, engine: Engine, loop: Loop) -> None:
        self.end: RunEnded | None = None
        self._engine, self._loop = engine, loop
        self._sending: list[asyncio.Task[None]] = []

    @classmethod
    @asynccontextmanager
    async def listening(cls, engine: Engine, loop: Loop) -> AsyncIterator["Alerts"]:
        alerts = cls(engine, loop)
        engine.listeners.append(alerts._hear)
        try:
            yield alerts
        finally:
            engine.listeners.remove(alerts._hear)
            await asyncio.gather(*alerts._sending)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        for event in (record.event for record in records):
            text = ""
            if isinstance(event, RunEnded) and self._loop.owns(thread.last_run):
                self.end = event
                text = f"Blocked: {event.text.splitlines()[0]}" if event.outcome == "blocked" else ""
            elif isinstance(event, PromptOpened) and self._loop.owns(thread.run):
                text = thread.prompts[event.id].post.blocks[0].text.rpartition("\n\n")[2]
            if text:
                self._sending.append(asyncio.create_task(self._send(text)))

    async def _send(self, text: str) -> None:
        title, text = f"steerbot loop in {Path(self._loop.folder).name}", visible(brief(self._engine.clean(text), 200))
        argv = ["notify-send", "--", title, html.escape(text, quote=False)]  # its body is markup
        if sys.platform == "darwin":
            argv = ["osascript", "-e", _APPLESCRIPT, title, text]
        with suppress(OSError):
            await asyncio.to_thread(os.write, 2, b"\a")
        with suppress(WorkspaceError):  # no desktop here
            await call(*argv, timeout=_SECONDS)
