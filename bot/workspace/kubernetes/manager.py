"""Hands out workspaces in pods, and collects the pods that nobody is using."""

import asyncio
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Self

from bot.concurrency import Tasks, uninterrupted
from bot.config.settings import Settings
from bot.core.errors import SetupError, SteerbotError
from bot.core.masking import Mask
from bot.core.shelf import Shelf
from bot.slots import Slots
from bot.workspace.base import WorkspaceSpec, name_for
from bot.workspace.kubernetes import manifest, probe, progress
from bot.workspace.kubernetes.api import Cluster
from bot.workspace.kubernetes.contract import Guard
from bot.workspace.kubernetes.manifest import OWNER_LABEL, Manifest
from bot.workspace.kubernetes.pod import Pod
from bot.workspace.kubernetes.site import SCOPE, Site
from bot.workspace.kubernetes.stay import Stay
from bot.workspace.kubernetes.tenant import ThreadTenant
from bot.workspace.kubernetes.workspace import PodWorkspace
from bot.workspace.shelving.depot import Depot

log = logging.getLogger(__name__)
COLLECT_SECONDS = 15
_DELETION_SECONDS = 20
_PROBE_AGE_SECONDS = 60  # beyond the time for a start, after which a probe's pod is an orphan


class PodWorkspaces:
    reach_services = True

    def __init__(self, settings: Settings, cluster: Cluster, shelf: Shelf, mask: Mask) -> None:
        self.finding = ""
        self.remedy = ""
        self.room = Slots()  # Kubernetes knows where there is some
        self._site = Site(settings, cluster, shelf, Depot(settings, mask, shelf, self._set_up), mask)
        self._platforms: dict[str, None] = {}  # whose threads this process runs, or has run
        self._tasks = Tasks()

    @classmethod
    async def open(cls, settings: Settings, mask: Mask, shelf: Shelf) -> Self:
        if not settings.kubernetes_image:
            raise SetupError(
                "STEERBOT_SANDBOX is kubernetes, so set STEERBOT_KUBERNETES_IMAGE to an image that was built from "
                "manifests/Dockerfile."
            )
        workspaces = cls(settings, await Cluster.open(settings.kubernetes_namespace), shelf, mask)
        try:
            await workspaces._probe()
        except BaseException:
            await uninterrupted(workspaces.close())
            raise
        workspaces._tasks.spawn(workspaces._keep_collecting())
        return workspaces

    async def _probe(self) -> None:
        site = self._site
        verdict = await site.patiently(lambda: probe.probe(site), _log_wait)
        where = f"in pods, in the namespace {site.cluster.namespace}"
        if verdict.leaks:
            self.remedy = probe.REMEDY
            self.finding = (
                f"Commands run {where}, but could get at {', '.join(verdict.leaks)}. "
                f"So they count as unconfined, and every shell command needs approval. {self.remedy}"
            )
        else:
            self.finding = f"Commands run {where}."
            site.is_confined = True
            site.closed_addresses = verdict.api_addresses

    def get(self, thread_key: str, spec: WorkspaceSpec) -> PodWorkspace:
        if spec.in_place:
            raise SetupError(f"A pod cannot work in {spec.in_place}. Set STEERBOT_SANDBOX=auto to work there.")
        platform = thread_key.partition(":")[0]
        self._platforms[platform] = None
        scope = name_for(spec.name or thread_key)
        return PodWorkspace(self._site, spec, scope=scope, platform=platform, name=f"steerbot-{scope}")

    async def remove(self, key: str) -> None:
        """A pod that it may still have is collected."""
        scope = name_for(key)
        async with self._site.lock_of(scope):
            await self._site.shelf.remove(SCOPE, [scope])
            await self._site.depot.remove(scope)

    async def fold(self, key: str) -> None:
        """The shelf never has the files that are still the project's."""

    async def remove_unused_projects(self) -> None:
        await self._site.depot.remove_unused()

    def vouch(self, platform: str, seconds: float) -> None:
        self._platforms[platform] = None
        self._site.vouched[platform] = time.monotonic() + seconds

    async def close(self) -> None:
        await self._tasks.close()
        await self._site.depot.close()
        await self._site.cluster.close()

    async def _set_up(self, scope: str, spec: WorkspaceSpec) -> None:
        """A project's, for all its threads."""
        platform = next(filter(self._site.leads, self._platforms), "")
        bare = replace(spec, project="", setup="", has_agent=False)  # the files are on the shelf already
        tenant = ThreadTenant(
            self._site, bare, scope=scope, platform=platform, name="steerbot-setup", on_wait=_log_wait
        )
        async with tenant.stay.held():
            await tenant.set_up(await tenant.stay.pod(), spec)

    async def _keep_collecting(self) -> None:
        while True:
            await asyncio.sleep(COLLECT_SECONDS)
            try:
                await self.collect()
            except SteerbotError as error:
                log.warning("Cannot collect the pods that are no longer used. %s", error)

    async def collect(self) -> None:
        site = self._site
        for platform in list(filter(site.leads, self._platforms)):
            found = await site.cluster.find({OWNER_LABEL: await site.owner(platform)})
            await self._remove_stuck(found)
            staying = (pod for pod in found if not progress.is_being_deleted(pod))
            orphans = {pod["metadata"]["annotations"][manifest.SCOPE] for pod in staying}
            outcomes = await asyncio.gather(
                *(self._rescue(scope, platform) for scope in orphans), return_exceptions=True
            )
            for error in filter(None, outcomes):
                log.warning("Cannot collect a thread's pod. %s", error)
        limit = site.settings.kubernetes_start_timeout + _PROBE_AGE_SECONDS
        for pod in await site.cluster.find({OWNER_LABEL: probe.OWNER}):
            if _seconds_since(pod["metadata"]["creationTimestamp"]) > limit:
                await site.cluster.delete(pod["metadata"]["name"], at_once=True)

    async def _remove_stuck(self, pods: Sequence[Manifest]) -> None:
        """Those whose node failed while they were being deleted."""
        for pod in filter(progress.is_being_deleted, pods):
            if _seconds_since(pod["metadata"]["deletionTimestamp"]) > _DELETION_SECONDS:
                await self._site.cluster.delete(pod["metadata"]["name"], at_once=True)

    async def _rescue(self, scope: str, platform: str) -> None:
        if not self._site.lock_of(scope).locked():
            await Stay(self._site, _Nobody(), scope=scope, platform=platform).clear_away()


class _Nobody:
    """The tenant of an orphan, whose files are saved before it goes."""

    spec = WorkspaceSpec()
    shape = None

    async def guards(self) -> Sequence[Guard]:
        return ()

    async def move_in(self, pod: Pod) -> None:
        raise SetupError("An orphaned pod is not used again.")

    def on_wait(self, activity: str) -> None:
        _log_wait(activity)


def _log_wait(activity: str) -> None:
    if activity.startswith("waiting"):
        log.warning("Kubernetes: %s", activity)


def _seconds_since(timestamp: str) -> float:
    return (datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds()
