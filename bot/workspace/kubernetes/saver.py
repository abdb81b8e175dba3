"""Saves a pod's files in the background, so that little is lost with it."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress

from bot.workspace.base import SandboxLost, WorkspaceError

log = logging.getLogger(__name__)
AFTER_SECONDS = 0.25  # from a call's end, so that quick calls share a save
EVERY_SECONDS = 15  # while something runs on


class Saver:
    def __init__(self, save: Callable[[], Awaitable[None]]) -> None:
        self._save = save
        self._running = 0
        self._is_due = asyncio.Event()  # something is running, or has run since the last save began
        self._one_ended = asyncio.Event()
        self._task: asyncio.Task[None] | None = None

    @contextmanager
    def changing(self) -> Iterator[None]:
        self._running += 1
        self._is_due.set()
        try:
            yield
        finally:
            self._running -= 1
            self._one_ended.set()

    def start(self) -> None:
        self._task = asyncio.create_task(self._keep_saving())

    async def stop(self) -> None:
        if task := self._task:
            self._task = None
            task.cancel()
            await asyncio.wait([task])

    async def _keep_saving(self) -> None:
        while await self._is_due.wait():
            with suppress(TimeoutError):
                async with asyncio.timeout(EVERY_SECONDS):
                    await self._one_ended.wait()
            await asyncio.sleep(AFTER_SECONDS)
            self._one_ended.clear()
            if not self._running:
                self._is_due.clear()
            began = time.monotonic()
            try:
                await self._save()
            except SandboxLost:
                return
            except WorkspaceError as error:
                log.warning("Cannot save a thread's files from its pod. %s", error)
                self._is_due.set()
            await asyncio.sleep(time.monotonic() - began)  # saving takes at most half of the keeper's time
