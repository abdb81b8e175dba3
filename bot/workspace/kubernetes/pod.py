"""One pod, from its making or finding until the bot lets go of it."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

from bot.core.text import duration
from bot.workspace.base import NoSandbox, Unavailable
from bot.workspace.kubernetes import progress
from bot.workspace.kubernetes.connection import Connection, OtherVersion
from bot.workspace.kubernetes.contract import SILENCE_SECONDS
from bot.workspace.kubernetes.link import Link
from bot.workspace.kubernetes.manifest import Manifest
from bot.workspace.kubernetes.site import Site

T = TypeVar("T")
NODE_SECONDS = 20  # for a node to take up a pod that it has been given
_LOOK_SECONDS = 1
_FIRST_KNOCK_SECONDS = 0.4  # no pod is there sooner


class Pod:
    def __init__(self, site: Site, described: Manifest, platform: str) -> None:
        self.name: str = described["metadata"]["name"]
        self.described = described
        self._site = site
        self._platform = platform
        self._connection: Connection | None = None
        self._is_silent = False

    @property
    def link(self) -> Link:
        assert self._connection
        return self._connection.link

    async def connect_when_started(self, on_wait: Callable[[str], None]) -> None:
        await asyncio.sleep(_FIRST_KNOCK_SECONDS)
        await self.watching(self._knock(), on_wait)

    async def connect_if_alive(self) -> bool:
        """If not, its commands are dead: a keeper that hears no bot for this long has killed them."""
        try:
            async with asyncio.timeout(SILENCE_SECONDS + 1):
                await self._knock(unless_ended=True)
        except OtherVersion:  # it has killed them for the new connection
            return False
        except TimeoutError:
            await self._site.cluster.read(self.name)  # if this fails, the silence was not the pod's
            self._shun_its_node()
        return self._connection is not None

    async def _knock(self, *, unless_ended: bool = False) -> None:
        """A pod's status comes up to a second late, so the keeper itself is asked."""
        began = time.monotonic()
        while True:
            connection = Connection(self._site.cluster, self.name, lambda: self._site.vouched_until(self._platform))
            try:
                with suppress(Unavailable):
                    await connection.greet()
                    self._connection = connection
                    return
            finally:
                if self._connection is not connection:
                    await connection.close()
            if unless_ended and not await self._may_still_answer():
                return
            await asyncio.sleep(min(2, 0.05 + (time.monotonic() - began) / 8))

    async def _may_still_answer(self) -> bool:
        described = await self._site.cluster.read(self.name)
        return described is not None and not progress.has_ended(described)

    async def watching(self, start: Awaitable[T], on_wait: Callable[[str], None]) -> T:
        """Until `start` is done. Raises `NoSandbox` with what stands in its way, or `Unavailable` for a silent node."""
        task = asyncio.ensure_future(start)
        began = time.monotonic()
        seen: dict[str, float] = {}  # when each kind of obstacle first was
        try:
            while not (await asyncio.wait([task], timeout=_LOOK_SECONDS + (time.monotonic() - began) / 20))[0]:
                await self._look(began, seen, on_wait)
            return task.result()
        finally:
            task.cancel()
            await asyncio.wait([task])
            if seen:
                on_wait("")

    async def _look(self, began: float, seen: dict[str, float], on_wait: Callable[[str], None]) -> None:
        described = await self._site.cluster.read(self.name)
        if described is None:
            raise Unavailable("it was deleted while it started")
        if why := progress.why_removed(described):
            raise Unavailable(why)
        self.described = described
        now = time.monotonic()
        limit = self._site.settings.kubernetes_start_timeout
        if obstacle := progress.obstacle_of(described):
            if now - seen.setdefault(obstacle.remedy, now) >= obstacle.patience or now - began > limit:
                raise NoSandbox(f"This thread's pod cannot start: {obstacle.what}. {obstacle.remedy}")
            on_wait(f"waiting for its pod: {obstacle.what}")
        elif (node := progress.silent_node_of(described)) and now - seen.setdefault(node, now) > NODE_SECONDS:
            self._shun_its_node()
            raise Unavailable(f"the node {node} does not answer")
        elif now - began > limit:
            raise NoSandbox(
                f"This thread's pod did not start in {duration(limit)}. "
                "See its events, or raise STEERBOT_KUBERNETES_START_TIMEOUT."
            )
        elif now - began > 2 * _LOOK_SECONDS:
            seen.setdefault("", now)
            on_wait("starting its pod")

    def _shun_its_node(self) -> None:
        self._is_silent = True
        if node := self.described["spec"].get("nodeName"):
            self._site.shun(node)

    async def disconnect(self) -> None:
        if self._connection:
            await self._connection.close()

    async def delete(self) -> None:
        """Unless another process has taken over, and may be using it. One that is left is collected later."""
        with suppress(Unavailable):
            if self._site.leads(self._platform):
                await self._site.cluster.delete(self.name, at_once=self._is_silent)
        await self.disconnect()
