"""The engine. Adapters attach to it; every other caller goes through a `ThreadHandle`."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import get_args

from bot.chat.adapter import Adapter
from bot.core.errors import Replaced
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.core.state import Status, Thread
from bot.engine.connection import Connection
from bot.engine.handle import ThreadHandle
from bot.engine.shared import Shared
from bot.store.journal import Candidacy
from bot.store.thread import Listener


class Engine:
    def __init__(self, shared: Shared) -> None:
        self.on_detached: list[Callable[[str], None]] = []  # each is given the platform
        self._shared = shared
        self._connections: dict[str, Connection] = {}

    def add_listener(self, listener: Listener) -> None:
        """It hears every thread, for as long as the engine lives."""
        self._shared.listeners.append(listener)

    @asynccontextmanager
    async def attach(
        self, adapter: Adapter, policy: Policy, candidacy: Candidacy | None = None
    ) -> AsyncIterator[Connection]:
        """Takes over the threads of the adapter's platform. Raises `AlreadyOwned` if another process has them.

        Their runs resume once `Connection.run` is called. On exit they stay in the journal, for the next process.
        """
        async with self._shared.journal.own(adapter.name, candidacy) as tenure, self._shared.fence(tenure):
            connection = Connection(self._shared, adapter, policy, tenure)
            self._connections[adapter.name] = connection
            try:
                await connection.open()
                yield connection
            finally:
                del self._connections[adapter.name]
                await connection.close()
                for listener in self.on_detached:
                    listener(adapter.name)

    async def shut_down(self, seconds: float) -> None:
        """Ends the work on every platform at once. Running calls get `seconds` to finish."""
        await asyncio.gather(*(connection.shut_down(seconds) for connection in self._connections.values()))

    async def can_store(self) -> bool:
        return await self._shared.journal.is_working()

    async def thread(self, ref: ThreadRef) -> ThreadHandle:
        """Raises `Replaced` unless its platform is attached."""
        if ref.platform not in self._connections:
            raise Replaced(f"This process does not run {ref.platform} now.")
        return ThreadHandle(await self._connections[ref.platform].load(ref))

    async def erase(self, ref: ThreadRef) -> None:
        """Removes a thread with its files, if it is idle."""
        await self._connections[ref.platform].retention.erase(ref, idle_since=self._shared.clock.now())

    async def unfinished_on(self, platform: str) -> list[Thread]:
        """Copies, latest first. The platform need not be attached."""
        return await self._read(await self._shared.journal.threads(platform, "live"))

    async def unfinished_about(self, topic: str) -> list[Thread]:
        """As `unfinished_on`, for the threads whose run has this `RunSpec.topic`."""
        return await self._read(await self._shared.journal.threads_about(topic))

    async def latest_on(self, platforms: Sequence[str]) -> ThreadRef | None:
        """The thread that was active last. The platforms need not be attached."""
        journal = self._shared.journal
        active_at = {}
        for platform, status in itertools.product(platforms, get_args(Status)):
            for ref in (await journal.threads(platform, status))[:1]:
                loaded = await journal.load(ref)
                active_at[loaded.state.ref] = loaded.active_at
        return max(active_at, key=active_at.__getitem__, default=None)

    async def _read(self, refs: list[ThreadRef]) -> list[Thread]:
        return [(await self._shared.journal.load(ref)).state for ref in refs]
