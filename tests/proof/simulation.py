"""A clock, an event loop and a disk on which a schedule always plays out the same way, and hours take no time."""

import asyncio
import sqlite3
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from unittest.mock import patch

_EPOCH = 1_800_000_000
_TURN_SECONDS = 1e-5


class Loop(asyncio.BaseEventLoop):
    """Jumps to the next timer instead of waiting for it, and has no threads."""

    def __init__(self):
        super().__init__()
        self._selector, self._elapsed = self, 0.0

    def time(self):
        return self._elapsed

    def wall_clock(self):
        return round(_EPOCH + self._elapsed, 6)

    def select(self, timeout):
        assert timeout is not None, "Everything waits, and nothing has a bound."
        self._elapsed += timeout or _TURN_SECONDS

    def _process_events(self, events):
        pass

    def _write_to_self(self):
        pass

    def run_in_executor(self, executor, work, *arguments):
        async def inline():
            return work(*arguments)

        return self.create_task(inline())


def _reading(real, simulated):
    """The engine of an `Agent` from an earlier test may still be running in a thread of its own."""
    here = threading.get_ident()
    return lambda: simulated(asyncio.get_running_loop()) if threading.get_ident() == here else real()


@contextmanager
def simulated_time():
    """Only the bot's own modules get the running `Loop`'s clock."""
    clock = SimpleNamespace(time=_reading(time.time, Loop.wall_clock), monotonic=_reading(time.monotonic, Loop.time))
    with ExitStack() as stack:
        for module in [module for name, module in sys.modules.items() if name.startswith("bot.")]:
            for name, real, simulated in (("time", time, clock), ("monotonic", time.monotonic, clock.monotonic)):
                if vars(module).get(name) is real:
                    stack.enter_context(patch.object(module, name, simulated))
        yield


class Disk:
    """Takes the place of aiosqlite's thread in front of a real SQLite file."""

    def __init__(self, db, life):
        self._db, self._life = db, life

    async def execute_fetchall(self, sql, values):
        life, world = self._life, self._life.world
        await world.lag()
        commit = sql.startswith("INSERT INTO writes")
        if commit:
            life.reach("before", "commit")
        if life.dead or (sql.startswith("INSERT") and world.fails("write")):
            raise sqlite3.OperationalError("database or disk is full")
        rows = self._db.execute(sql, values).fetchall()
        if commit:
            world.ledger.read(self._db)
            life.reach("after", "commit")
        await world.lag()
        if life.dead:
            raise sqlite3.OperationalError("the process is dead")
        return rows
