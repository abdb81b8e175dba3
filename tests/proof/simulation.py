"""A clock, an event loop and a disk on which a schedule always plays out the same way, and hours take no time."""

import asyncio
import sqlite3
from contextlib import asynccontextmanager

from bot.core.errors import OutcomeUnknown, StoreError
from bot.store.sqlite import SqliteJournal

_EPOCH = 1_800_000_000
_TURN_SECONDS = 1e-5


class Loop(asyncio.BaseEventLoop):
    """Jumps to the next timer instead of waiting for it, and has no threads."""

    def __init__(self):
        super().__init__()
        self._selector, self._elapsed = self, 0.0

    def time(self):
        return self._elapsed

    def now(self):
        """It is the engine's `Clock` too."""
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


class MortalJournal(SqliteJournal):
    """A dead process changes no file beside the database either."""

    def __init__(self, db, life):
        super().__init__(Disk(db, life), life.world.folder)
        self._life = life
        self._unanswered = []  # appends that were stored

    @asynccontextmanager
    async def own(self, platform, candidacy=None):
        async with super().own(platform):
            yield self._life.tenure

    def append(self, append):
        self._life.attempts("a write")
        return self._append_across_a_network(append) if self._life.world.is_shared else super().append(append)

    async def _append_across_a_network(self, append):
        world = self._life.world
        if any(append is each for each in self._unanswered):
            return
        if self._connection_breaks():
            raise OutcomeUnknown("The connection broke.")
        await super().append(append)
        if self._connection_breaks():
            self._unanswered.append(append)
            world.seen["lost replies"] += 1
            raise OutcomeUnknown("The connection broke.")

    def _connection_breaks(self):
        world = self._life.world
        return not world.calm and world.chance.random() < 0.01

    async def _in_folder(self, *arguments):
        if self._life.dead:
            raise StoreError("The process is dead.")
        return await super()._in_folder(*arguments)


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
        if life.has_crashed or (sql.startswith("INSERT") and world.fails("write")):
            raise sqlite3.OperationalError("database or disk is full")
        rows = self._db.execute(sql, values).fetchall()
        if commit:
            world.ledger.read(self._db)
            life.reach("after", "commit")
        await world.lag()
        if life.has_crashed:
            raise sqlite3.OperationalError("the process is dead")
        return rows
