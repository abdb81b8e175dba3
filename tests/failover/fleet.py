"""Several `steerbot serve` on one PostgreSQL, each behind a wire that a test can silence."""

import asyncio
import re
import signal
import uuid
from contextlib import AsyncExitStack, suppress

import aiohttp
import psutil

from tests.fakes.postgres import sql
from tests.fakes.wire import Wire
from tests.proof.process import eventually
from tests.rig import ServedByFork


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


class Server(ServedByFork):
    wire = None

    async def launch(self):
        """Unlike `start`, it does not wait for a connection to the platform."""
        self.process = await self._spawn()
        return self

    async def logs(self, text, times=1):
        assert await eventually(lambda: self.log.count(text) >= times), f"No {text!r} in:\n{self.log}"

    async def get(self, path):
        await self.logs("Serving http")
        url = re.findall(r"Serving (http://[\d.:]+)", self.log)[-1]
        async with aiohttp.ClientSession() as session, session.get(url + path) as response:
            return response.status, await response.text()

    async def answers(self, path, status):
        async with asyncio.timeout(60):
            while (await self.get(path))[0] != status:
                await asyncio.sleep(0.05)

    async def leads(self):
        return set(re.findall(r'steerbot_leader{platform="(\w+)"} 1', (await self.get("/metrics"))[1]))

    @property
    def hooks_url(self):
        return f"http://127.0.0.1:{re.findall(r'Taking webhooks on .*?, port ([0-9]+)', self.log)[-1]}/hooks"

    def descendants(self):
        everyone = psutil.Process(self.process.pid).children(recursive=True)
        return [each for each in everyone if is_alive(each)]

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)


class Fleet:
    """Its servers share a data folder, as on one machine, unless one is given its `own_disk`."""

    def __init__(self, stage, model, folder, database_url):
        self.stage, self.model, self.folder, self.database_url = stage, model, folder, database_url
        self.servers = []
        self.env, self.toml = {}, None
        self.mark = f"daemon-{uuid.uuid4().hex}"
        # It goes on in a session of its own, as a deploy's helper might.
        self.endless = f"setsid bash -c 'exec -a {self.mark} sleep 600' >/dev/null 2>&1 & touch started; sleep 600"
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        async with self._stack:
            for server in self.living():
                await server.kill()

    def living(self):
        return [server for server in self.servers if server.process.returncode is None]

    async def add(self, *, own_disk=False, env=None, **settings):
        folder = self.folder / f"server-{len(self.servers)}"
        folder.mkdir()
        wire = await self._stack.enter_async_context(Wire(self.database_url))
        server = Server(self.stage, self.model, folder, wire.url)
        server.wire = wire
        if self.servers and not own_disk:
            (folder / "data").symlink_to(self.servers[0].folder / "data")
        server.env |= self.env | (env or {})
        server.configure(self.toml, health_port=0, **settings)
        self.servers.append(await server.launch())
        return server

    async def leader(self, **options):
        server = await self.add(**options)
        await server.logs("Connected to")
        # A first start catches up on nothing, so people wait for it.
        await self.until_found("SELECT 1 FROM marks")
        return server

    async def standby(self, **options):
        server = await self.add(**options)
        await server.logs("Standing by")
        return server

    async def pair(self, **options):
        return await self.leader(**options), await self.standby(**options)

    async def sql(self, statement):
        return await sql(self.database_url, statement)

    def strike(self, server, fault):
        faults = {"shutdown": server.process.terminate, "crash": server.process.kill, "freeze": server.freeze}
        (faults | {"partition": server.wire.go_silent})[fault]()

    async def until_led_by(self, server):
        await self.until_found(f"SELECT 1 FROM leases WHERE holder LIKE '%:{server.process.pid}:%'")

    async def until_quiet(self):
        await self.until_found("SELECT 1 WHERE NOT EXISTS (SELECT FROM threads WHERE status = 'live')")

    async def until_found(self, query):
        async with asyncio.timeout(60):
            while not await self.sql(query):
                await asyncio.sleep(0.02)

    async def expire_leases(self):
        """Spares a test the wait."""
        await self.sql("UPDATE leases SET renewed_at = renewed_at - interval '1 hour'")

    def commands_alive(self):
        everyone = psutil.process_iter(["cmdline"])
        return [each for each in everyone if self.mark in " ".join(each.info["cmdline"] or ())]

    async def begin_endless_command(self, server):
        """An approved one. Returns its thread."""
        thread, request = await server.begin()
        request.call("shell", command=f"echo once >> deployed; {self.endless}", outside=True)
        await self.stage.react(await server.approval(thread), "✅")
        await server.file_appears("started")
        assert self.commands_alive()
        return thread

    def tracebacks(self):
        return [line for server in self.servers for line in server.log.splitlines() if "Traceback" in line]
