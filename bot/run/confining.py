"""Keeps a run's workspace to the protections and hosts of the moment. A sandbox cannot change, so it is replaced."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from bot.core.rules import protection
from bot.store.thread import StoredThread
from bot.tools.background import Background
from bot.workspace.base import Confinement, Workspace

_WHY = "the protected paths or allowed hosts changed"


class Confiner:
    def __init__(self, thread: StoredThread, workspace: Workspace, background: Background) -> None:
        self._thread = thread
        self._workspace = workspace
        self._background = background
        self._changing = asyncio.Lock()
        self._users = 0

    @property
    def is_outdated(self) -> bool:
        return self._wanted() != self._workspace.confinement

    def _wanted(self) -> Confinement:
        policy = self._thread.policy
        return Confinement(protection.in_force(self._thread.state, policy), policy.rules.allowed_hosts)

    async def keep_up(self) -> None:
        """So that a background process does not go on until the next call."""
        while True:
            await self._thread.until(lambda: self.is_outdated)
            await self.update()

    async def update(self) -> None:
        """A call that began under the old confinement finishes first: it could swap a folder that is being mounted."""
        async with self._changing:
            while self.is_outdated:
                await self._background.kill_all(_WHY)
                await self._thread.until(lambda: not self._users)
                await self._background.kill_all(_WHY)
                stored = await self._thread.commit(lambda tx: self._wanted())  # a lifting counts only once it is stored
                await self._workspace.confine(stored)

    @asynccontextmanager
    async def in_force(self, *, is_changing_files: bool) -> AsyncIterator[None]:
        """For a call, or an external agent's process."""
        while self.is_outdated or self._changing.locked():
            await self.update()
        self._users += 1
        try:
            if is_changing_files and (paths := list(self._thread.state.unchecked_paths)):
                found = {path: await self._workspace.exists(path) for path in paths}
                await self._thread.commit(partial(protection.note_found, found=found))
            yield
        finally:
            self._users -= 1
            self._thread.check_conditions()
