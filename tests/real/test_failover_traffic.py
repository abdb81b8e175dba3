"""Faults at random moments, while people keep two servers on one PostgreSQL busy."""

import asyncio
import random
import sqlite3
from contextlib import closing, suppress

import asyncpg
import pytest

from tests.failover.fleet import Fleet
from tests.fakes.postgres import Postgres
from tests.proof.process import eventually
from tests.proof.traffic import NO_FAULTS, Traffic

_FAULTS = ["crash", "freeze", "partition", "shutdown", "database restart", "database crash"]
_AT_ONCE = 3  # threads


class AsOneBot:
    """The fleet as `Traffic` sees a bot. Its queries go to a recent copy of the journal."""

    crashed = False

    def __init__(self, fleet, copy):
        first = fleet.servers[0]
        self.stage, self.model, self.folder, self.said = fleet.stage, fleet.model, first.folder, first.said
        self._fleet, self._copy = fleet, copy
        copy.executescript("CREATE TABLE journal (run, kind, event); CREATE TABLE threads (status)")

    async def keep_copying(self):
        while True:
            with suppress(OSError, asyncpg.PostgresError, asyncpg.InterfaceError):
                await self._take_copy()
            await asyncio.sleep(0.5)

    async def _take_copy(self):
        journal = await self._fleet.sql("SELECT run, kind, event FROM journal")
        threads = await self._fleet.sql("SELECT status FROM threads")
        self._copy.executescript("DELETE FROM journal; DELETE FROM threads")
        self._copy.executemany("INSERT INTO journal VALUES (?, ?, ?)", journal)
        self._copy.executemany("INSERT INTO threads VALUES (?)", threads)

    def query(self, sql):
        return self._copy.execute(sql).fetchall()

    @property
    def idle(self):
        return not self.query("SELECT 1 FROM threads WHERE status = 'live'")

    @property
    def log(self):
        return "".join(server.log for server in self._fleet.servers)

    async def kill(self):
        children = [child for server in self._fleet.living() for child in server.descendants()]
        for server in self._fleet.living():
            await server.kill()
        await self._take_copy()
        return children


async def keep_acting(traffic, chance):
    active = []
    while True:
        active = [thread for thread in active if not traffic.shown("answer-|Failed: ", [thread])]
        if len(active) < _AT_ONCE:
            active.append(await traffic.begin())
        elif (prompts := traffic.waiting()) and chance.random() < 0.7:
            with suppress(TimeoutError):  # a frozen leader acknowledges nothing
                await traffic.respond(chance.choice(prompts), chance.choice(["approve", "approve", "deny"]))
        elif chance.random() < 0.04:
            await traffic.say(chance.choice(active), chance.choice(["", "!fyi ", "!urgent ", "!now ", "!later "]))
        await asyncio.sleep(chance.uniform(0, 0.3))


async def suffer(fleet, database, fault):
    if fault.startswith("database"):
        await asyncio.to_thread(database.stop if fault == "database restart" else database.kill)
        await asyncio.to_thread(database.start)
        return
    leads = {server: await server.leads() for server in fleet.living()}
    leader, standby = sorted(leads, key=lambda server: not leads[server])
    fleet.strike(leader, fault)
    await fleet.until_led_by(standby)
    if fault in ("crash", "shutdown"):
        await leader.process.wait()
        await fleet.standby(lease_seconds=4)
    else:
        leader.thaw()
        leader.wire.mend()


@pytest.mark.timeout(400)
@pytest.mark.on("slack", "discord")
async def test_takeovers_under_traffic_lose_repeat_and_leave_nothing(chat, model, tmp_path):
    chance = random.Random(0)
    with Postgres() as database, closing(sqlite3.connect(":memory:")) as copy:
        async with database.database() as url, Fleet(chat, model, tmp_path, url) as fleet:
            await fleet.pair(lease_seconds=4)
            bot = AsOneBot(fleet, copy)
            traffic = Traffic(bot)
            async with asyncio.TaskGroup() as tasks:
                copying = tasks.create_task(bot.keep_copying())
                people = tasks.create_task(keep_acting(traffic, chance))
                for fault in chance.sample(2 * _FAULTS, 2 * len(_FAULTS)):
                    asked = len(model.requests)
                    assert await eventually(lambda: len(model.requests) > asked + 3)  # noqa: B023 (awaited at once)
                    await asyncio.sleep(chance.uniform(0, 0.8))
                    await suffer(fleet, database, fault)
                people.cancel()
                await traffic.wind_down(120)
                copying.cancel()
            assert await traffic.faults() == NO_FAULTS
            assert traffic.deployed() and traffic.shown("answer-")
            assert not traffic.shown("Failed: (?!I restarted).*")
