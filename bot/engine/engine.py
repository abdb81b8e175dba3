"""What every platform in a process shares: the journal, the workspaces, the run slots and the tasks."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from pathlib import Path

from bot.config.settings import Settings
from bot.core.events import Record
from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.engine.profile import Job, Profile
from bot.store.journal import Journal
from bot.workspace.manager import LocalWorkspaces

log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        settings: Settings,
        journal: Journal,
        workspaces: LocalWorkspaces,
        profile_for: Callable[[ThreadRef], Profile],
        jobs: Mapping[str, Job],
        mask: Callable[[str], str],
    ) -> None:
        self.settings, self.journal, self.workspaces = settings, journal, workspaces
        self.profile_for, self.jobs, self._mask = profile_for, jobs, mask
        self.slots = asyncio.Semaphore(settings.max_runs)
        # Each hears every stored transaction, with the state after it, and must not block or raise.
        self.listeners: list[Callable[[Thread, Sequence[Record]], None]] = []

    @classmethod
    @asynccontextmanager
    async def open(
        cls,
        settings: Settings,
        profile_for: Callable[[ThreadRef], Profile],
        jobs: Mapping[str, Job],
        mask: Callable[[str], str],
    ) -> AsyncIterator["Engine"]:
        async with AsyncExitStack() as stack:
            journal = await stack.enter_async_context(Journal.open(settings.data_dir))
            workspaces = await LocalWorkspaces.open(settings)
            stack.push_async_callback(workspaces.close)
            yield cls(settings, journal, workspaces, profile_for, jobs, mask)

    def clean(self, text: str) -> str:
        """Without known secrets, and without lone surrogates, which no request could carry."""
        return self._mask(text if text.isascii() else text.encode(errors="replace").decode())

    def clean_file(self, data: bytes) -> bytes:
        """Without known secrets; any bytes that are not text stay as they are."""
        return self._mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def uploads(self, thread: ThreadRef) -> Path:
        return self.settings.data_dir / "uploads" / hashlib.sha256(thread.key.encode()).hexdigest()[:16]
