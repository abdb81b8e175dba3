"""Keeps a run's workspace to the protections and hosts of the moment. A sandbox cannot change, so it is replaced."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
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
        self._has_agent = False

    @property
    def is_outdated(self) -> bool:
        """No call may start while it is."""
        return self._changing.locked() or self._wanted() != self._workspace.confinement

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
            while self._wanted() != self._workspace.confinement:
                await self._background.kill_all(_WHY)
                await self._thread.until(self._is_unused)
                await self._background.kill_all(_WHY)  # any that those calls began
                stored = await self._thread.commit(lambda tx: self._wanted())  # a lifting counts only once it is stored
                await self._workspace.confine(stored)

    def _is_unused(self) -> bool:
        return not self._has_agent and all(call.write for call in self._thread.state.acting_calls())

    async def look_for_new_paths(self) -> None:
        """Before a sandbox can put placeholders there."""
        if paths := list(self._thread.state.unchecked_paths):
            found = {path: await self._workspace.exists(path) for path in paths}
            await self._thread.commit(partial(protection.note_found, found=found))

    @contextmanager
    def with_agent(self) -> Iterator[None]:
        """For the life of an external agent's process, which must end as soon as this is outdated."""
        self._has_agent = True
        try:
            yield
        finally:
            self._has_agent = False
            self._thread.check_conditions()
