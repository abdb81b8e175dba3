"""Workspaces in real pods, under the names of the sandbox suite's fixtures. The nodes' processes show here."""

import asyncio
from contextlib import AsyncExitStack
from pathlib import Path

import psutil
import pytest

from bot.config.settings import Settings
from bot.store.opening import open_journal
from bot.workspace.base import WorkspaceSpec
from bot.workspace.kubernetes.contract import THREAD
from bot.workspace.opening import open_workspaces as open_from_settings
from tests.real.test_cluster import DENY_ALL
from tests.rig import Rig
from tests.services.conftest import service  # noqa: F401
from tests.workspace.conftest import checkout, remote, serve  # noqa: F401


def deny_all(cluster, namespace):
    cluster.apply(DENY_ALL | {"metadata": {"name": "deny-all", "namespace": namespace}})


class Pods:
    """The threads' pods in one namespace."""

    def __init__(self, cluster, namespace):
        self.cluster, self.namespace = cluster, namespace

    async def all(self, *, leaving=False):
        """Without those that are being deleted, unless they are asked for."""
        found = await asyncio.to_thread(self.cluster.items, "pods", self.namespace, "--selector=steerbot/owner!=probe")
        return [pod for pod in found if leaving or "deletionTimestamp" not in pod["metadata"]]

    async def only(self):
        (pod,) = await self.all()
        return pod

    async def until_none(self):
        async with asyncio.timeout(60):
            while await self.all(leaving=True):
                await asyncio.sleep(0.1)

    async def delete(self):
        await asyncio.to_thread(self.cluster.kubectl, "delete", "pods", "--all", "--now", "--namespace", self.namespace)


def keeper_of(pod):
    """The keeper's process."""
    name = pod if isinstance(pod, str) else pod["metadata"]["name"]
    for process in psutil.process_iter(["cmdline"]):
        if (
            "bot.workspace.kubernetes.keeper" in (process.info["cmdline"] or ())
            and process.environ()["HOSTNAME"] == name
        ):
            return process
    raise AssertionError(f"{name} has no keeper")


def files_of(pod):
    return Path(f"/proc/{keeper_of(pod).pid}/root{THREAD.files}")


@pytest.fixture
def sandbox():
    return "kubernetes"


@pytest.fixture
def pods(cluster, namespace):
    deny_all(cluster, namespace)
    return Pods(cluster, namespace)


@pytest.fixture
def pod_settings(pods, steerbot_image):
    return {
        "sandbox": "kubernetes",
        "kubernetes_namespace": pods.namespace,
        "kubernetes_image": steerbot_image,
        "kubernetes_cpu_request": 0.01,
    }


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def open_workspaces(pod_settings, tmp_path, stack):
    async def open_(mask=str, **changes):
        settings = Settings(**{"data_dir": tmp_path / "data"} | pod_settings | changes)
        journal = await stack.enter_async_context(open_journal(settings))
        workspaces = await open_from_settings(settings, mask, journal.shelf)
        stack.push_async_callback(workspaces.close)
        return workspaces

    return open_


@pytest.fixture
def make(open_workspaces, stack):
    async def make_(spec=None, **settings):
        """Its pod stays for the whole test, and `root` is its files as the keeper has them."""
        workspace = (await open_workspaces(**settings)).get("test:thread", spec or WorkspaceSpec(has_agent=True))
        assert workspace.confined
        await stack.enter_async_context(workspace._stay.held())
        await workspace.prepare()
        workspace.root = files_of((await workspace._stay.pod()).name)
        return workspace

    return make_


@pytest.fixture
async def workspace(make):
    return await make()


@pytest.fixture
async def bot(chat, model, tmp_path, pod_settings, caplog):
    """Not yet started."""
    rig = Rig(chat, model, tmp_path)
    rig.configure(**pod_settings)
    yield rig
    await rig.stop()
    assert not [record for record in caplog.get_records("call") if record.exc_info and record.name.startswith("bot.")]
