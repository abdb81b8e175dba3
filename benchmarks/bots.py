"""What is measured: each kind of bot as a process of its own, and its runs as the model sees them."""

import asyncio
import itertools
import json
import re
import sqlite3
import tempfile
import time
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import psutil

from benchmarks.checkout import OURS, PROGRAMS, Checkout
from tests.fakes.model import FakeModel
from tests.fakes.stages.discord import DiscordStage
from tests.fakes.stages.slack import SlackStage
from tests.rig import Served, clean_environment

PATIENCE = 120  # seconds
ANSWER = "All finished."
_CHANNELS = 1024  # Slack takes one post a second in a channel, so each thread gets its own


class Wrong(Exception):
    """The bot did not do the work that was being timed."""


def expect(condition, complaint):
    if not condition:
        raise Wrong(complaint)


async def poll(condition):
    """For what sends no signal, such as a file or a process."""
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.003)
    return result


@dataclass
class Run:
    number: int
    thread: str = ""
    requests: asyncio.Queue = field(default_factory=asyncio.Queue)

    async def next(self, timeout=PATIENCE):
        async with asyncio.timeout(timeout):
            return await self.requests.get()


class Bot(Served):
    """`steerbot serve`, with its defaults."""

    shell, stop_word = "shell", "stop"

    def __init__(self, stage, model, folder, checkout):
        super().__init__(stage, model, folder)
        self.checkout = checkout
        self._runs, self._numbers = {}, itertools.count()
        model.auto = self._route

    @property
    def command(self):
        return str(self.checkout.steerbot), "serve"

    def _route(self, request):
        self.model.requests.clear()
        found = re.search(r"job-(\d+)", request.messages[0]["text"])
        if found and request.tools and (run := self._runs.get(int(found[1]))):
            run.requests.put_nowait(request)
        else:
            request.say("OK.")

    async def launch(self, **settings):
        starting = asyncio.create_task(self.start(command=self.command, **settings))
        try:
            while not (await asyncio.wait([starting], timeout=0.1))[0]:
                expect(not self.process or self.process.returncode is None, "it exited before it connected")
            starting.result()
        finally:
            starting.cancel()

    async def begin(self):
        run = Run(next(self._numbers))
        self._runs[run.number] = run
        run.thread = await self._assign(run.number, f"Do job-{run.number} please.")
        return run

    async def _assign(self, number, text):
        place = {"channel": number % _CHANNELS} if self.stage.name == "slack" else {}
        return (await self.stage.mention(text, wait=False, **place)).thread

    async def say(self, run, text):
        await self.stage.say(run.thread, text, wait=False)

    async def finish(self, run, request):
        request.say(ANSWER)
        await self.posted(run, ANSWER)

    async def posted(self, run, text):
        await self.stage.until(lambda: self.said(run.thread, text), PATIENCE)

    async def warm_up(self):
        """Loads LiteLLM and uses the sandbox once. Returns the last request."""
        run = await self.begin()
        (await run.next()).call(self.shell, command="true")
        await self.finish(run, request := await run.next())
        return request

    async def stored(self):
        await poll(lambda: self.query("SELECT 1 FROM journal WHERE kind = 'MessageReceived'"))

    def database(self):
        return closing(sqlite3.connect(self.folder / "data/steerbot.db", isolation_level=None))

    def query(self, sql, *values):
        with self.database() as db:
            return db.execute(sql, values).fetchall()

    @property
    def usage(self):
        return psutil.Process(self.process.pid)

    def cpu(self):
        # Linux's clock for another process. /proc counts only in hundredths of a second.
        return time.clock_gettime(~self.process.pid << 3 | 2)

    @contextmanager
    def timing(self):
        """Gives the seconds spent in the block: `wall`, and the `cpu` of the bot and of the whole `machine`."""

        def read():
            times = psutil.cpu_times()
            return time.perf_counter(), self.cpu(), times.user + times.nice + times.system + times.softirq

        spent, before = SimpleNamespace(), read()
        yield spent
        spent.wall, spent.cpu, spent.machine = (b - a for a, b in zip(before, read(), strict=True))


class Unpaced(Bot):
    """Slack takes 50 reactions a minute, at which 10,000 runs would need hours."""

    @property
    def command(self):
        return str(self.checkout.python), str(self.checkout.program("unpaced.py")), "serve"


class Library(Bot):
    """A program that uses the Python API, and takes its orders on standard input."""

    @property
    def command(self):
        return str(self.checkout.python), str(PROGRAMS / "library.py")

    async def launch(self, **settings):
        self.configure(**settings)
        with (self.folder / "log").open("ab") as log:
            self.process = await asyncio.create_subprocess_exec(
                *self.command,
                env=clean_environment() | self.env,
                cwd=self.folder,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=log,
            )

    async def _assign(self, number, text):
        await self.say(Run(number), text)

    async def say(self, run, text):
        self.process.stdin.write(json.dumps([run.number, text]).encode() + b"\n")

    async def posted(self, run, text):
        async with asyncio.timeout(PATIENCE):
            while text not in (line := (await self.process.stdout.readline()).decode()):
                expect(line, "the program ended")


class BareLoop(Library):
    """The floor: LiteLLM and the tool, with no journal, sandbox or platform."""

    @property
    def command(self):
        return str(self.checkout.python), str(PROGRAMS / "bare_loop.py")

    async def launch(self, **settings):
        async with Bench(Bot).running() as ours:
            (self.folder / "opening.json").write_text(json.dumps(ours.first_request.body))
        await super().launch(**settings)
        self._answered = defaultdict(asyncio.Event)
        self._reading = asyncio.create_task(self._read())

    async def _read(self):
        async for line in self.process.stdout:
            self._answered[int(line.split()[0])].set()

    async def posted(self, run, text):
        async with asyncio.timeout(PATIENCE):
            await self._answered[run.number].wait()


@dataclass(frozen=True)
class Bench:
    """One column of the table."""

    kind: type[Bot]
    platform: str = "slack"
    quick: bool = False
    checkout: Checkout = OURS
    wire: str = "openai"

    def size(self, usual, quick):
        return quick if self.quick else usual

    @asynccontextmanager
    async def idle(self):
        """A bot that has not been launched, with a new platform, model and data folder."""
        stage = DiscordStage() if self.platform == "discord" else SlackStage(channels=_CHANNELS)
        model = FakeModel(self.wire)
        # The fake holds tools to the strictest provider's rules, which the peer and a baseline need not meet.
        model.wire.check_tools = lambda tools: None
        async with AsyncExitStack() as stack:
            folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="steerbot-bench-"))
            for server in (stage, model):
                await server.start()
                stack.push_async_callback(server.close)
            bot = self.kind(stage, model, folder, self.checkout)
            stack.push_async_callback(bot.stop)
            try:
                yield bot
                expect(not model.faults, "the model was sent a malformed request")
            except (Wrong, TimeoutError) as error:
                raise Wrong(f"{error!r} {model.faults[:3]} Its log ends:\n{bot.log[-2000:]}") from error

    @asynccontextmanager
    async def running(self, **settings):
        async with self.idle() as bot:
            async with asyncio.timeout(PATIENCE):
                await bot.launch(**settings)
            bot.first_request = await bot.warm_up()
            yield bot
