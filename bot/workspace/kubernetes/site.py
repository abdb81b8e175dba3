"""What all of this process's pods have in common."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from math import inf
from typing import TypeVar
from weakref import WeakValueDictionary

from bot.config.settings import Settings
from bot.core.errors import StoreError
from bot.core.masking import Mask
from bot.core.shelf import Shelf
from bot.workspace.base import NoSandbox, Unavailable
from bot.workspace.kubernetes.api import Cluster
from bot.workspace.shelving.depot import Depot

T = TypeVar("T")
SCOPE = "pods"  # of the shelf
SHUN_SECONDS = 120  # Kubernetes takes about a minute to notice that a node is gone
_RETRY_SECONDS = 1


@dataclass(slots=True)
class Site:
    settings: Settings
    cluster: Cluster
    shelf: Shelf
    depot: Depot
    mask: Mask
    is_confined: bool = False
    closed_addresses: tuple[tuple[str, int], ...] = ()  # which no confined pod may reach
    vouched: dict[str, float] = field(default_factory=dict)  # until when, by platform
    owners: dict[str, str] = field(default_factory=dict)  # by platform
    _shunned: dict[str, float] = field(default_factory=dict)
    _locks: WeakValueDictionary[str, asyncio.Lock] = field(default_factory=WeakValueDictionary)

    def lock_of(self, scope: str) -> asyncio.Lock:
        """Whoever has a thread's pod holds this."""
        return self._locks.setdefault(scope, asyncio.Lock())

    def vouched_until(self, platform: str) -> float:
        return self.vouched.get(platform, inf)

    def leads(self, platform: str) -> bool:
        return time.monotonic() < self.vouched_until(platform)

    async def owner(self, platform: str) -> str:
        """A label that tells these pods from those of another bot, or another platform, in the same namespace."""
        if platform not in self.owners:
            name = f"owner {platform}"
            await self.shelf.add(SCOPE, name, secrets.token_hex(8).encode())
            self.owners[platform] = (await self.shelf.get(SCOPE, name) or b"").decode()
        return self.owners[platform]

    def shun(self, node: str) -> None:
        self._shunned[node] = time.monotonic() + SHUN_SECONDS

    def shunned_nodes(self) -> list[str]:
        self._shunned = {node: until for node, until in self._shunned.items() if until > time.monotonic()}
        return list(self._shunned)

    async def patiently(self, work: Callable[[], Awaitable[T]], on_wait: Callable[[str], None]) -> T:
        """Tries again while the cluster or the database is down."""
        deadline = time.monotonic() + self.settings.kubernetes_start_timeout
        has_waited = False
        try:
            while True:
                try:
                    return await work()
                except (Unavailable, StoreError) as error:
                    if time.monotonic() > deadline:
                        raise NoSandbox(f"This thread's pod cannot be had. {error}") from None
                    has_waited = True
                    on_wait(f"waiting for its pod: {error}")
                await asyncio.sleep(_RETRY_SECONDS)
        finally:
            if has_waited:
                on_wait("")
