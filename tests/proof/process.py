"""`steerbot serve` as a process that gets SIGKILL: from outside, or from itself at one exact commit or send."""

import asyncio
import itertools
import multiprocessing
import os
import signal
import sqlite3
import sys
import time
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from adapters.discord.adapter import DiscordAdapter
from adapters.slack.adapter import SlackAdapter
from bot.cli.main import main
from bot.store.database import FILE_NAME
from bot.store.sqlite import SqliteJournal
from bot.workspace import bubblewrap
from bot.workspace.process import Child
from tests.rig import Served, clean_environment

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.proof.forked", __name__])
_DOORS = {"commit": [(SqliteJournal, "_write")], "send": [(SlackAdapter, "send"), (DiscordAdapter, "send")]}


async def eventually(condition, seconds=60):
    """Another process gives no signal to wait on. Returns the condition's last value."""
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.01)
    return condition()


def _serve(env, folder, crash):
    os.chdir(folder)
    kept = {name: value for name, value in os.environ.items() if name.startswith("LITELLM_")}
    os.environ.clear()
    os.environ.update(kept | env)
    with Path("log").open("ab") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    for adapter in (SlackAdapter, DiscordAdapter):  # a paced bot spends a short life waiting, where a kill is harmless
        adapter.limits = replace(adapter.limits, rates={}, card_interval=0)
    if crash:
        side, kind, number = crash
        if kind == "launch":
            bubblewrap.Child = partial(_launch_and_die, number / 1000)
        else:
            for owner, name in _DOORS[kind]:
                setattr(owner, name, _fatal(getattr(owner, name), side, number))
    sys.exit(main(["serve"]))


def _die():
    Path("crashed").touch()
    os.kill(os.getpid(), signal.SIGKILL)


def _launch_and_die(seconds, argv, *arguments, **options):
    child = Child(argv, *arguments, **options)
    if "--as-pid-1" in argv:  # the run's sandbox, and not the probe at start-up
        time.sleep(seconds)
        _die()
    return child


def _fatal(call, side, number):
    calls = itertools.count(1)

    async def counted(*arguments):
        chosen = next(calls) == number
        if chosen and side == "before":
            _die()
        result = await call(*arguments)
        if chosen:
            _die()
        return result

    return counted


class Mortal(Served):
    def __init__(self, stage, model, folder):
        super().__init__(stage, model, folder)
        self.env["PYTHONPATH"] = str(Path(__file__).parents[2])
        self._fork = None

    async def fork(self, crash=None):
        """Returns at once. `crash` is a point such as ("after", "send", 3), or ("after", "launch", ms)."""
        self._fork = FORKS.Process(target=_serve, args=(clean_environment() | self.env, self.folder, crash))
        await asyncio.to_thread(self._fork.start)

    @property
    def alive(self):
        return self._fork.is_alive() if self._fork else bool(self.process and self.process.returncode is None)

    @property
    def crashed(self):
        return (self.folder / "crashed").exists()

    async def kill(self):
        """Returns the processes that it had started."""
        children = []
        if self.alive:
            with suppress(psutil.NoSuchProcess):  # it has just reached its crash point
                process = psutil.Process((self._fork or self.process).pid)
                children = process.children(recursive=True)
                process.kill()
            assert await eventually(lambda: not self.alive)
        self._fork = None
        return children

    def terminate(self):
        (self._fork or self.process).terminate()

    def query(self, sql):
        """None until the database is made."""
        address = f"file:{self.folder}/data/{FILE_NAME}?mode=ro"
        with suppress(sqlite3.OperationalError), closing(sqlite3.connect(address, uri=True)) as db:
            return db.execute(sql).fetchall()
        return None

    async def in_service(self):
        """A first start catches up on nothing, so people wait for it."""
        assert await eventually(lambda: self.query("SELECT 1 FROM marks")), self.log
        await self.stage.ready()

    @property
    def idle(self):
        return self.query("SELECT 1 FROM threads WHERE status = 'live'") == []
