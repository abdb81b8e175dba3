"""The Helm chart, installed on the test cluster between a fake Slack and model, with a real PostgreSQL."""

import asyncio
import json
import re
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import asyncpg
import psutil
import yaml

from tests.fakes.postgres import Postgres, sql
from tests.fakes.service import TOKEN
from tests.real.cluster.cluster import HOST, LOOPBACK
from tests.real.cluster.programs import ROOT
from tests.rig import Scene

CHART = ROOT / "manifests/helm/steerbot"
NAME = "steerbot"
_SECRET = re.compile(r"(TOKEN|KEY|SECRET|DATABASE_URL)$")
_LEADER = "SELECT holder FROM leases WHERE renewed_at + seconds * interval '1 second' > now()"


def from_pods(url):
    return re.sub(r"127\.0\.0\.1|localhost", LOOPBACK, url)


@asynccontextmanager
async def release_on(cluster, stage, model, folder, has_namespace=True):
    """Not yet installed. Unless it `has_namespace`, the test makes that."""
    async with AsyncExitStack() as stack:
        postgres = stack.enter_context(Postgres(HOST, fsync="on"))
        if has_namespace:
            namespace = stack.enter_context(cluster.namespace())
        else:
            namespace = f"test-{uuid.uuid4().hex[:8]}"
            stack.callback(cluster.kubectl, "delete", "namespace", namespace, "--wait=false", "--ignore-not-found")
        release = Release(cluster, namespace, postgres, stage, model, folder)
        stack.push_async_callback(release.remove)
        stack.callback(asyncio.create_task(release.follow_logs()).cancel)
        yield release


class Release(Scene):
    """`env` and `values` take effect at the next `helm`. Its journal and its replicas' logs end up in `folder`."""

    def __init__(self, cluster, namespace, postgres, stage, model, folder):
        super().__init__(stage, model, folder, postgres.url())
        self.cluster, self.namespace, self.postgres = cluster, namespace, postgres
        self.workspaces = f"{namespace}-workspaces"
        stage.fake.url = from_pods(stage.fake.url)
        del self.env["STEERBOT_DATA_DIR"], self.env["STEERBOT_SANDBOX"]
        self.env = {name: from_pods(value) for name, value in self.env.items()} | {"OPS_TOKEN": TOKEN}
        self.configure(kubernetes_cpu_request=0.01)
        self.values = {"image": cluster.load()}
        self._logs = {}

    async def helm(self, action):
        """Installs or upgrades, and waits until every replica is new and ready."""
        secrets = {name: value for name, value in self.env.items() if _SECRET.search(name)}
        settings = {name: value for name, value in self.env.items() if name not in secrets}
        metadata = {"name": NAME, "namespace": self.namespace}
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": secrets}
        await asyncio.to_thread(self.cluster.apply, secret)
        command = (action, NAME, CHART, "--namespace", self.namespace, "--values=-", "--wait", "--timeout=3m")
        try:
            await asyncio.to_thread(self.cluster.helm, *command, input=yaml.dump(self.values | {"env": settings}))
        except RuntimeError as error:
            raise AssertionError(f"{error}\n{self.log}") from None

    async def install(self):
        await self.helm("install")
        await self.has_started()

    async def has_started(self):
        await self.stage.ready()
        # A first start catches up on nothing, so people wait for it.
        while not await sql(self.database_url, "SELECT 1 FROM marks"):
            await asyncio.sleep(0.1)

    async def remove(self):
        records = self.query("SELECT to_timestamp(at)::time, thread, kind, event FROM journal ORDER BY seq") or ()
        (self.folder / "journal").write_text("".join(" ".join(map(str, record)) + "\n" for record in records))
        self._copy_logs()
        for log in self._logs.values():
            log.close()
        await self.kubectl("delete", "namespace", self.workspaces, "--wait=false", "--ignore-not-found")
        await self.kubectl("delete", "deployment", NAME, "--ignore-not-found")

    async def kubectl(self, *words, namespace=None):
        return await asyncio.to_thread(self.cluster.kubectl, "--namespace", namespace or self.namespace, *words)

    async def pods(self, namespace):
        """By name."""
        listing = json.loads(await self.kubectl("get", "pods", "--output=json", namespace=namespace))
        return {pod["metadata"]["name"]: pod for pod in listing["items"]}

    async def replicas(self):
        return {name: pod for name, pod in (await self.pods(self.namespace)).items() if not is_leaving(pod)}

    async def has_no_workspace(self):
        return not await self.pods(self.workspaces)

    async def leader(self):
        """The name of its pod, once there is one."""
        async with asyncio.timeout(180):
            while True:
                holders = [holder for (holder,) in await asyncio.to_thread(self.query, _LEADER) or ()]
                for name in await self.replicas():
                    if any(holder.startswith(name) for holder in holders) and self.process_of(name):
                        return name
                await asyncio.sleep(0.5)

    def process_of(self, replica):
        for process in self.cluster.processes():
            with suppress(psutil.NoSuchProcess):
                if process.name() == "steerbot" and process.environ().get("HOSTNAME") == replica:
                    return process
        return None

    def query(self, statement):
        """It blocks, as that of a local bot does. None while the database is down."""
        with suppress(OSError, asyncpg.PostgresError), ThreadPoolExecutor(1) as thread:
            return thread.submit(asyncio.run, sql(self.database_url, statement)).result()
        return None

    @property
    def idle(self):
        return self.query("SELECT 1 FROM threads WHERE status = 'live'") == []

    @property
    def log(self):
        self._copy_logs()
        return "".join(path.read_text() for path in sorted(self.folder.glob("*.log")))

    async def follow_logs(self):
        """A kubelet removes a container's log with the container."""
        while True:
            self._copy_logs()
            await asyncio.sleep(0.5)

    def _copy_logs(self):
        for node in self.cluster.folder.glob("node*/var/log/pods"):
            with suppress(FileNotFoundError):
                for path in set(node.glob(f"{self.namespace}_*/steerbot/*.log")) - self._logs.keys():
                    self._logs[path] = path.open("rb")
        for path, log in self._logs.items():
            if news := log.read():
                with (self.folder / f"{path.parts[-3].split('_')[1]}-{path.name}").open("ab") as copy:
                    copy.write(news)


def is_leaving(pod):
    return "deletionTimestamp" in pod["metadata"]


def is_ready(pod):
    conditions = pod["status"].get("conditions", ())
    return not is_leaving(pod) and any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)
