"""A crash at every write and every opening of a thread, while a schedule and a webhook each fire. Each fires once."""

import asyncio
import itertools
import sqlite3
from collections import Counter
from contextlib import closing, nullcontext, suppress
from types import SimpleNamespace

import pytest

from bot.chat.adapter import Adapter, Limits, Sent, Unreachable
from bot.config.triggers import TriggerEntry
from bot.core.errors import SteerbotError
from bot.core.events import ModelReplied, Told
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.core.rules.endings import Ending
from bot.core.state import MAIN
from bot.engine.engine import Engine
from bot.engine.shared import Shared
from bot.run import runner
from bot.run.profile import Profile
from bot.run.runner import RunSetup
from bot.slots import Slots
from bot.store import database
from bot.store.sqlite import SqliteJournal
from bot.triggers.payloads import event_in
from bot.triggers.platform import PlatformTriggers
from tests.proof.simulation import Loop
from tests.proof.world import MASKER

_COMMON = {"channel": "memory:C1", "owner": "U1", "task": "Look."}
ENTRIES = {"clock": TriggerEntry(**_COMMON, cron="* * * * *"), "hook": TriggerEntry(**_COMMON, secret="s")}


class Process(Adapter):
    """It is its own disk and platform too, so that it can die between any two of their steps."""

    name, limits = "memory", Limits(max_size=2_000)

    def __init__(self, world, db):
        self.world, self.db, self.is_dead = world, db, False
        self.triggers = None

    async def step(self, change):
        await asyncio.sleep(0.002)
        if not self.is_dead and change and next(self.world.steps) == self.world.doom:
            self.is_dead = self.world.has_crashed = True
            self.task.cancel()

    async def execute_fetchall(self, sql, values):
        changes = sql.startswith(("INSERT", "DELETE"))
        await self.step(changes)
        rows = [] if self.is_dead else self.db.execute(sql, values).fetchall()
        await self.step(changes)
        if self.is_dead:
            raise sqlite3.OperationalError("the process is dead")
        return rows

    async def run(self, port):
        port.connected()

    async def send(self, thread, post, key):
        await self.step(True)
        if not self.is_dead:
            self.world.posts.append((thread.id, key, post))
        await self.step(True)
        if self.is_dead:
            raise Unreachable("The process is dead.")
        return Sent(key, self.world.loop.now())

    async def open_thread(self, channel, post, key):
        return ThreadRef(self.name, (await self.send(ThreadRef(self.name, channel, channel), post, key)).id, channel)

    async def find(self, thread, post, key, since):
        return next((Sent(key, since) for each in self.world.posts if each[:2] == (thread.id, key)), None)

    async def edit(self, *arguments):
        pass

    react = edit

    async def live(self):
        self.task, clock = asyncio.current_task(), self.world.loop
        journal = SqliteJournal(self, self.world.folder)
        setup = RunSetup(Profile(None, None, _WORKSPACE, MASKER), _answer)
        engine = Engine(Shared(journal, _WORKSPACE, clock, MASKER, lambda ref, spec: setup, Slots(4), 0))
        async with engine.attach(self, Policy(allowed=("U1",))) as connection:
            triggers = PlatformTriggers(
                engine=engine, connection=connection, journal=journal, forge_of=None, clock=clock
            )
            engine.add_listener(triggers.hear)
            try:
                await triggers.open()
                triggers.configure(ENTRIES)
                self.triggers = triggers
                await connection.run()
                await asyncio.Event().wait()
            finally:
                await triggers.close()


async def _nothing(*arguments, **options):
    pass


_WORKSPACE = SimpleNamespace(reap=_nothing)


async def _answer(context):
    if unread := context.state.unread():
        told = Told(MAIN, "", tuple(entry.id for entry in unread))
        await context.record(told, ModelReplied(MAIN, {"role": "assistant", "content": "Seen."}))
    return Ending("completed", "Seen.")


async def play(world, db, downtime):
    """For two and a half minutes, from the start of one. The webhook's sender tries until it gets an answer."""
    process = Process(world, db)

    async def supervise():
        nonlocal process
        while True:
            life = asyncio.create_task(process.live())
            try:
                await asyncio.wait([life])
            finally:
                life.cancel()
                await asyncio.gather(life, return_exceptions=True)
            await asyncio.sleep(downtime)
            process = Process(world, db)

    supervisor = asyncio.create_task(supervise())
    while True:
        await asyncio.sleep(1)
        with suppress(SteerbotError):
            if process.triggers and not process.is_dead:
                await process.triggers.take("hook", event_in("hook", "", {}, b"no id of its own", str))
                break
    await asyncio.sleep(150 - world.loop.time())
    supervisor.cancel()
    await asyncio.gather(supervisor, return_exceptions=True)


@pytest.mark.parametrize("downtime", [0.5, 20])
def test_each_firing_has_one_run_one_thread_and_one_answer_wherever_the_process_dies(tmp_path, monkeypatch, downtime):
    monkeypatch.setattr(runner, "owning_processes", nullcontext)  # these runs have none
    database.prepare(tmp_path / database.FILE_NAME)
    for doom in itertools.count():
        with closing(Loop()) as loop, closing(sqlite3.connect(":memory:", isolation_level=None)) as db:
            with closing(sqlite3.connect(tmp_path / database.FILE_NAME)) as empty:
                empty.backup(db)
            world = SimpleNamespace(loop=loop, folder=tmp_path, steps=itertools.count(), doom=doom, posts=[])
            world.has_crashed = False
            loop.run_until_complete(play(world, db, downtime))
            [(runs,)] = db.execute("SELECT count(*) FROM journal WHERE kind = 'RunStarted'")
        openings = {key: post.text for place, key, post in world.posts if place == "C1"}
        answers = Counter(place for place, _, post in world.posts if post.kind == "answer")
        assert sorted(text[2:6] for text in openings.values()) == ["cloc", "cloc", "hook"], doom
        assert runs == sum(place == "C1" for place, _, _ in world.posts) == 3, doom
        assert answers == dict.fromkeys(openings, 1), doom
        if not world.has_crashed:
            break
    assert doom > 60
