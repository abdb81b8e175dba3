"""A bot between a stage and a fake model: in the test's own process, or as the real command."""

import asyncio
import os
import sys
from contextlib import AsyncExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

from bot.app import toolset
from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.app.resolver import Program
from bot.core.effects import Effect
from bot.core.inputs import ThreadRef
from bot.tools.base import Plan, Result, Tool
from tests.fakes.forks import fork_steerbot
from tests.fakes.postgres import program as postgres_program

STEERBOT = str(Path(sys.executable).with_name("steerbot"))


def clean_environment():
    """Enough to run the command, and none of the settings or keys of whoever runs the tests."""
    return {name: os.environ[name] for name in ("PATH", "HOME", "LANG") if name in os.environ}


class Scene:
    """What both kinds of bot share: the settings, and ways to look at the thread."""

    def __init__(self, stage, model, folder, database_url=None):
        self.stage, self.model, self.folder = stage, model, Path(folder)
        allowed = ",".join(stage.ids[name] for name in ("alice", "bob") if name in stage.ids)
        self.env = {**stage.env, **model.env, "STEERBOT_DATA_DIR": str(self.folder / "data")}
        self.configure(allowed_users=allowed, sandbox="bubblewrap")
        self.database_url = database_url
        if database_url:
            self.configure(database_url=database_url)

    def configure(self, toml=None, **settings):
        """Takes effect at the next start. `max_steers=2` sets STEERBOT_MAX_STEERS."""
        self.env |= {f"STEERBOT_{name.upper()}": str(value) for name, value in settings.items()}
        if toml is not None:
            (self.folder / "steerbot.toml").write_text(toml)
            self.env["STEERBOT_CONFIG"] = str(self.folder / "steerbot.toml")

    async def begin(self, text="do the job", **options):
        """Start a run; returns its thread and its first model request."""
        task = await self.stage.mention(text, **options)
        return task.thread, await self.model.next()

    def said(self, thread, text):
        """The bot's messages that hold `text`, cards aside."""
        return [post for post in self.stage.posts(thread) if text in post.text and not is_card(post)]

    async def post(self, thread, text, number=1):
        """Wait for the `number`th message that holds `text`."""
        found = await self.until(lambda: self.said(thread, text)[number - 1 :], thread)
        return found[0]

    async def card(self, thread, text="", button=None):
        def latest():
            cards = [post for post in self.stage.posts(thread) if is_card(post)]
            return cards and text in cards[-1].text and button in (None, *cards[-1].buttons) and cards[-1]

        return await self.until(latest, thread)

    async def approval(self, thread, number=1):
        """The page that takes reactions, once it offers them."""
        return await self.until(
            lambda: next(
                iter([post for post in self.stage.posts(thread) if "❌" in post.reactions][number - 1 :]), None
            ),
            thread,
        )

    async def receipt(self, message, emoji):
        await self.until(lambda: any(mark.startswith(emoji[0]) for mark in message.reactions), message.thread)

    async def until(self, condition, thread=None):
        try:
            return await self.stage.until(condition)
        except TimeoutError:
            shown = "\n---\n".join(post.text for post in self.stage.posts(thread)) if thread else ""
            raise AssertionError(f"It never happened. The thread shows:\n{shown}") from None

    async def all_that_is_stored(self):
        """The database's bytes."""
        if not self.database_url:
            return b"".join(path.read_bytes() for path in (self.folder / "data").glob("steerbot.db*"))
        dump = await asyncio.create_subprocess_exec(
            postgres_program("pg_dump"), self.database_url, stdout=asyncio.subprocess.PIPE
        )
        return (await dump.communicate())[0]

    def workspace(self):
        """The folder of the only thread."""
        (root,) = (self.folder / "data").glob("workspaces/*/files")
        return root

    async def file_appears(self, name):
        """A sandboxed command has no other way to say how far it is."""
        async with asyncio.timeout(30):
            while not any((self.folder / "data").glob(f"workspaces/*/files/{name}")):
                await asyncio.sleep(0.005)


def is_card(post):
    return post.text.lstrip().startswith(("⏳", "⏸", "✅ Done ·", "🛑 Stopped ·", "🛑 Stopping ·", "❌ Failed ·"))


class Probes:
    """Tools that run until the test lets them end: `look` reads, `change` is reversible and `deploy` is not."""

    def __init__(self, changed):
        self.started, self.finished, self.killed = [], [], []
        self._held, self._changed = {}, changed
        effects = {"look": Effect.READ, "change": Effect.REVERSIBLE, "deploy": Effect.IRREVERSIBLE}
        self.tools = [self._tool(name, effect) for name, effect in effects.items()]

    def hold(self, what):
        self._held[what] = asyncio.Event()

    def let_finish(self, what):
        self._held[what].set()

    def _tool(self, name, effect):
        schema = {"type": "object", "properties": {"what": {"type": "string"}}, "required": ["what"]}
        return Tool(name, name, schema, lambda args, scene: Plan(effect, args["what"], lambda: self._run(args["what"])))

    async def _run(self, what):
        self.started.append(what)
        self._changed()
        try:
            if what in self._held:
                await self._held[what].wait()
        except asyncio.CancelledError:
            self.killed.append(what)
            raise
        self.finished.append(what)
        return Result(f"did {what}")


class Rig(Scene):
    """The real engine, store, LiteLLM and sandbox, in this process. `stop` leaves runs as a crash would."""

    def __init__(self, stage, model, folder, database_url=None):
        super().__init__(stage, model, folder, database_url)
        self.probes = Probes(stage.changed)
        self.records = []
        self.backoff = 0.001
        self.configure(shutdown_seconds=0)
        self._running = None

    async def start(self, toml=None, **settings):
        await self.stop()
        self.configure(toml, **settings)
        configuration = Configuration.load(self.env)
        program = Program(backoff=self.backoff)
        self._running = stack = AsyncExitStack()
        with patch.object(toolset, "installed_tools", lambda built_in: self.probes.tools):
            self.host = await stack.enter_async_context(Host.open(configuration, program))
        self.host.engine.add_listener(self._note)
        platform = SimpleNamespace(title=self.stage.name, adapter=lambda env: self.stage.adapter())
        self.connection = await stack.enter_async_context(self.host.attach(self.stage.adapter()))
        # The terminal's adapter ends with its input, and is not run again.
        await stack.enter_async_context(
            self.host.running(self.connection, None if self.stage.name == "terminal" else platform)
        )
        await self.connection.wait_until_ready()
        await self.stage.ready()
        return self

    async def stop(self):
        if self._running:
            running, self._running = self._running, None
            await running.aclose()

    @property
    def adapter(self):
        return self.connection.client.adapter

    def _note(self, thread, records):
        self.records += records
        self.stage.changed()

    def events(self, kind):
        return [record.event for record in self.records if isinstance(record.event, kind)]

    async def handle(self, thread):
        return await self.host.engine.thread(ThreadRef(self.connection.platform, thread, ""))

    async def state(self, thread):
        return (await self.handle(thread)).state

    async def idle(self, thread):
        """Until the thread has no run, and all that it had to say is shown."""
        handle = await self.handle(thread)
        await self.until(lambda: handle.state.status != "live", thread)

    async def running(self, what):
        await self.until(lambda: what in self.probes.started)


class Served(Scene):
    """`steerbot serve` as a process of its own."""

    process = None

    async def start(self, toml=None, command=None, **settings):
        self.configure(toml, **settings)
        self.process = await self._spawn(command)
        await self.stage.ready()
        return self

    async def _spawn(self, command=None):
        with (self.folder / "log").open("ab") as log:
            options = {"env": clean_environment() | self.env, "cwd": self.folder, "stdout": log, "stderr": log}
            return await (asyncio.create_subprocess_exec(*command, **options) if command else self._serve(**options))

    async def _serve(self, **options):
        return await asyncio.create_subprocess_exec(STEERBOT, "serve", **options)

    @property
    def log(self):
        return (self.folder / "log").read_text()

    async def kill(self):
        self.process.kill()
        await self.process.wait()

    async def stop(self):
        if self.process and self.process.returncode is None:
            self.process.terminate()
            return await self.process.wait()
        return None


class ServedByFork(Served):
    """Starts with its imports done, unless it is given a command."""

    async def _serve(self, **options):
        return await fork_steerbot("serve", **options)
