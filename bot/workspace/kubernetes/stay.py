"""Gives a thread a pod while it needs one, and sees its files saved before the pod goes.

A pod that may hold unsaved changes is never deleted while it answers. Whoever comes next takes it over instead.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from functools import partial
from typing import Protocol

from bot.concurrency import uninterrupted
from bot.core.errors import SteerbotError
from bot.core.files import Loss
from bot.workspace.base import SandboxLost, Unavailable, WorkspaceError, WorkspaceSpec, name_for
from bot.workspace.kubernetes import manifest, progress
from bot.workspace.kubernetes.account import Account
from bot.workspace.kubernetes.contract import Guard
from bot.workspace.kubernetes.manifest import OWNER_LABEL, THREAD_LABEL, Shape
from bot.workspace.kubernetes.pod import Pod
from bot.workspace.kubernetes.saver import Saver
from bot.workspace.kubernetes.site import Site

log = logging.getLogger(__name__)
LEAVING_SECONDS = 5  # that a run's end waits for its last save, before the collector is left to finish it


class Tenant(Protocol):
    """Whose pod it is."""

    @property
    def spec(self) -> WorkspaceSpec: ...

    @property
    def shape(self) -> Shape | None:
        """None takes over any pod."""

    async def guards(self) -> Sequence[Guard]:
        """For a new pod."""

    async def move_in(self, pod: Pod) -> None:
        """Makes a pod that has just been connected fit for use."""

    def on_wait(self, activity: str, /) -> None: ...


class Stay:
    def __init__(self, site: Site, tenant: Tenant, *, scope: str, platform: str) -> None:
        self._site = site
        self._tenant = tenant
        self._scope = scope
        self._platform = platform
        self._account = Account(site, scope)
        self._lock = site.lock_of(scope)
        self._has_lock = False
        self._is_checked = False  # the account has been read, and any earlier pod dealt with
        self._users = 0
        self._pod: Pod | None = None
        self._moving: asyncio.Task[None] | None = None  # one at a time finds, makes or gives up the pod
        self._saver = Saver(self._save)
        self._accounting = asyncio.Lock()

    @property
    def present(self) -> Pod | None:
        """The pod, if it can be used at once."""
        is_moving = self._moving and not self._moving.done()
        return self._pod if self._pod and not is_moving and not self._pod.link.closed.is_set() else None

    @property
    def may_have_lost_files(self) -> bool:
        is_broken = self._pod is not None and self._pod.link.closed.is_set()
        return is_broken or not self._is_checked or self.has_untold_loss

    @property
    def has_untold_loss(self) -> bool:
        return self._account.loss is not None

    @asynccontextmanager
    async def held(self) -> AsyncIterator[None]:
        """A pod that is made in the block stays until the last such block ends."""
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            if not self._users and self._moving:
                await uninterrupted(self._leave())

    async def pod(self) -> Pod:
        while not (pod := self.present):
            await self._move(self._find_or_make)
        return pod

    async def take_over(self) -> None:
        """Whatever an earlier connection started is dead afterwards. It makes no pod."""
        while not self._is_checked or (self._pod and not self.present):
            await self._move(self._find)

    async def loss(self) -> Loss | None:
        await self.take_over()
        return self._account.loss

    async def forget_loss(self) -> None:
        await self._with_account(self._account.forget_loss)

    async def give_up(self, pod: Pod) -> None:
        """For one that no longer fits. The next is made when it is needed."""
        while self.present is pod:
            await self._move(self._save_and_delete)

    async def clear_away(self) -> None:
        """Saves and deletes whatever pods the thread has. It tries once."""
        try:
            await self._find()
            for pod in await self._earlier_pods():
                await pod.delete()
        finally:
            await uninterrupted(self._vacate())

    async def settled(self) -> None:
        """Until no pod is being found, made or given up."""
        while self._moving and not self._moving.done():
            await asyncio.wait([self._moving])

    @asynccontextmanager
    async def using(self, *, changes_files: bool) -> AsyncIterator[Pod]:
        pod = await self.pod()
        if not changes_files:
            yield pod
            return
        if not self._account.is_open:
            await self._with_account(partial(self._account.open, pod.name))
        with self._saver.changing():
            yield pod

    async def save(self) -> None:
        """It waits for a database that is down."""
        await self._site.patiently(self._save, self._tenant.on_wait)

    async def _save(self) -> None:
        if self._pod and self._account.is_open:
            await self._pod.link.call("save", object, time.time())

    async def _with_account(self, change: Callable[[], Awaitable[None]]) -> None:
        async with self._accounting:
            await self._site.patiently(change, self._tenant.on_wait)

    async def _move(self, work: Callable[[], Awaitable[None]]) -> None:
        """Or waits for the move that is under way. A caller that is cancelled leaves it to the others."""
        if self._moving is None or self._moving.done():
            self._moving = asyncio.create_task(self._site.patiently(work, self._tenant.on_wait))
            self._moving.add_done_callback(lambda task: task.cancelled() or task.exception())
        moving = self._moving
        await asyncio.wait([moving])
        if not moving.cancelled():
            moving.result()

    async def _find(self) -> None:
        await self._let_go()
        if not self._has_lock:
            self._has_lock = await self._lock.acquire()
        if not self._site.leads(self._platform):
            raise Unavailable("another process has taken this thread over")
        await self._account.load()
        if self._account.is_open:
            for pod in await self._earlier_pods():
                if pod.name == self._account.pod and await pod.connect_if_alive():
                    await self._adopt(pod)
                else:
                    await pod.delete()
            if not self._pod:
                await self._account.write_off()
        self._is_checked = True

    async def _earlier_pods(self) -> list[Pod]:
        labels = {OWNER_LABEL: await self._site.owner(self._platform), THREAD_LABEL: name_for(self._scope)}
        found = [pod for pod in await self._site.cluster.find(labels) if not progress.is_being_deleted(pod)]
        return [Pod(self._site, pod, self._platform) for pod in found]

    async def _adopt(self, pod: Pod) -> None:
        shape = self._tenant.shape
        wanted = shape and manifest.digest_of(self._site.settings, shape, self._scope)
        self._attach(pod)
        if pod.described["metadata"]["annotations"][manifest.SHAPE] == wanted:
            await self._settle_in(pod)
        else:
            await self._save_and_delete()

    async def _find_or_make(self) -> None:
        await self._find()
        if self._pod:
            return
        for stale in await self._earlier_pods():
            await stale.delete()
        site, shape = self._site, self._tenant.shape
        assert shape
        wanted = manifest.pod(
            site.settings,
            shape,
            owner=await site.owner(self._platform),
            scope=self._scope,
            guards=await self._tenant.guards(),
            shunned_nodes=site.shunned_nodes(),
        )
        pod = Pod(site, await site.cluster.create(wanted), self._platform)  # if this is cancelled, it is collected
        try:
            await pod.connect_when_started(self._tenant.on_wait)
            self._attach(pod)
            await self._settle_in(pod)
        except BaseException:
            self._pod = None
            await uninterrupted(pod.delete())
            raise

    def _attach(self, pod: Pod) -> None:
        pod.link.handlers["shelf"] = self._site.depot.desk(self._scope, self._tenant.spec).answer
        self._pod = pod

    async def _settle_in(self, pod: Pod) -> None:
        try:
            await self._tenant.move_in(pod)
        except BaseException as error:
            pod.link.close("was given up")
            if isinstance(error, SandboxLost):
                raise Unavailable(str(error)) from None
            raise
        self._saver.start()

    async def _save_and_delete(self) -> None:
        pod = self._pod
        if pod is None:
            return
        await self._saver.stop()
        try:
            await self._save()
        except WorkspaceError as error:
            pod.link.close("was given up")
            if isinstance(error, SandboxLost | Unavailable) or not await self._account.gives_up_after(error):
                raise Unavailable(str(error)) from None
        async with self._accounting:
            await self._account.settle()
        self._pod = None
        await pod.delete()

    async def _let_go(self) -> None:
        await self._saver.stop()
        if pod := self._pod:
            self._pod = None
            self._is_checked = False
            await (pod.disconnect() if self._account.is_open else pod.delete())

    async def _leave(self) -> None:
        while self._moving and not self._moving.done():
            self._moving.cancel()
            await asyncio.wait([self._moving])
        if not self._users:  # one may have come meanwhile
            leaving = self._moving = asyncio.create_task(self._vacate())
            await leaving

    async def _vacate(self) -> None:
        try:
            if self._site.leads(self._platform):
                async with asyncio.timeout(LEAVING_SECONDS):
                    await self._save_and_delete()
        except (SteerbotError, TimeoutError) as error:
            log.info("A thread's pod stays until its files are saved. %s", error)
        finally:
            await self._let_go()
            self._is_checked = False
            if self._has_lock:
                self._has_lock = False
                self._lock.release()
