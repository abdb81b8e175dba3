"""What can go wrong under a release. Each fault returns once it has struck, and some heal later by themselves."""

import asyncio
import signal
from contextlib import suppress

import psutil

from tests.real.cluster.cluster import NODES
from tests.real.cluster.release import is_leaving, is_ready

# Of every fifty.
SHARES = {
    "delete_workspace_pod": 17,
    "kill_leader": 8,
    "freeze_leader": 8,
    "restart_database": 6,
    "crash_database": 6,
    "delete_leader_pod": 3,
    "kill_node": 2,
}
_LEASE_SECONDS = 8
_NOTICE_SECONDS = 50  # after which Kubernetes takes a silent node for lost


def schedule(count, chance):
    """Names of methods of `Faults`. With seven or more, each is there."""
    turns = sorted((turn / share, name) for name, share in SHARES.items() for turn in range(count))
    return chance.sample([name for _, name in turns[:count]], count)


class Faults:
    def __init__(self, release, chance):
        self._release, self._chance = release, chance
        self._reboot = None
        self._dead_node = None
        self._nodes_killed = 0

    async def kill_leader(self):
        leader, _ = await self._strike_leader(signal.SIGKILL)
        # A kubelet waits longer before each further restart of a container.
        pod = (await self._release.replicas()).get(leader)
        if pod and pod["status"]["containerStatuses"][0]["restartCount"]:
            await self._release.kubectl("delete", "pod", leader, "--wait=false", "--ignore-not-found")

    async def freeze_leader(self):
        """Mostly until another has taken over, and sometimes until just before or as it does."""
        _, process = await self._strike_leader(signal.SIGSTOP)
        await asyncio.sleep(_LEASE_SECONDS * self._chance.choice((0.5, 1, 1.3, 1.3)))
        with suppress(psutil.NoSuchProcess):
            process.resume()

    async def delete_leader_pod(self):
        await self._release.kubectl("delete", "pod", await self._release.leader(), "--wait=false", "--ignore-not-found")

    async def restart_database(self):
        await self._without_database(self._release.postgres.stop)

    async def crash_database(self):
        await self._without_database(self._release.postgres.kill)

    async def delete_workspace_pod(self):
        manner = self._chance.choice((["--now"], ["--force", "--grace-period=0"]))
        name = (await self._working_pod())["metadata"]["name"]
        deletion = ("delete", "pod", name, "--wait=false", "--ignore-not-found", *manner)
        if not await self._release.kubectl(*deletion, namespace=self._release.workspaces):
            await self.delete_workspace_pod()  # it had just gone, so that was no fault

    async def kill_node(self):
        """In turn the leader's, until Kubernetes has given it up, and a working pod's, for less long than that."""
        await self.heal()
        release = self._release
        self._nodes_killed += 1
        if self._nodes_killed % 2:
            await self._standby_elsewhere()
            pod, seconds = (await release.replicas())[await release.leader()], _NOTICE_SECONDS + 15
        else:
            pod, seconds = await self._working_pod(), _NOTICE_SECONDS / 3
        self._dead_node = pod["spec"]["nodeName"]
        await asyncio.to_thread(release.cluster.kill_node, self._dead_node)
        self._reboot = asyncio.create_task(self._boot_after(seconds))

    async def heal(self):
        if self._reboot:
            await self._reboot

    async def _boot_after(self, seconds):
        try:
            await asyncio.sleep(seconds)
        finally:
            await asyncio.to_thread(self._release.cluster.start_node, self._dead_node)
            self._dead_node = None

    async def _strike_leader(self, number):
        while True:
            name = await self._release.leader()
            with suppress(psutil.NoSuchProcess):
                if process := self._release.process_of(name):
                    process.send_signal(number)
                    return name, process

    async def _without_database(self, end):
        """Now and then for longer than a lease lasts."""
        await asyncio.to_thread(end)
        await asyncio.sleep(self._chance.choice((0, 0, 1, 3, _LEASE_SECONDS + 1)))
        await asyncio.to_thread(self._release.postgres.start)

    async def _working_pod(self):
        async with asyncio.timeout(180):
            while True:
                pods = (await self._release.pods(self._release.workspaces)).values()
                if working := list(filter(self._is_working, pods)):
                    return self._chance.choice(working)
                await asyncio.sleep(0.2)

    def _is_working(self, pod):
        is_a_threads = pod["metadata"]["labels"]["steerbot/owner"] != "probe"
        is_alive = pod["spec"].get("nodeName") not in (None, self._dead_node) and not is_leaving(pod)
        return is_a_threads and is_alive and pod["status"]["phase"] == "Running"

    async def _standby_elsewhere(self):
        """If none comes, both replicas are lost with the node, which is a fault too."""
        with suppress(TimeoutError):
            async with asyncio.timeout(20):
                while True:
                    replicas = filter(is_ready, (await self._release.replicas()).values())
                    if {pod["spec"]["nodeName"] for pod in replicas} == set(NODES):
                        return
                    await asyncio.sleep(0.5)
