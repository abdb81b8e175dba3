"""Moves a data folder into an empty database, and reads each part back.

Until all has been checked, the database is marked so that no bot starts on it, and the next move begins afresh.
"""

import time
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager
from datetime import date
from pathlib import Path

from bot.core.errors import SetupError, SteerbotError
from bot.core.events import Record
from bot.store import codec
from bot.store.journal import AlreadyOwned, Append
from bot.store.ledger import Selection
from bot.store.postgres import fencing, migrating
from bot.store.postgres.database import Database
from bot.store.postgres.journal import PostgresJournal
from bot.store.postgres.logins import PostgresLogins
from bot.store.postgres.source import OldThread, Source
from bot.store.postgres.urls import SETTING

_MOVER = "move-data"  # it holds a lease of this name, so a second move is refused, and one that was replaced is fenced
_APPEND_BYTES = 2**20
_ROWS_AT_ONCE = 500
_LONG_SECONDS = 120
_WITH_DATA = ("threads", "entries", "usage", "blobs")
_TABLES = (*_WITH_DATA, "journal", "runs", "quotes", "pieces", "spend", "marks")
_IS_IN_USE = f"""
    SELECT {" OR ".join(f"EXISTS (TABLE {table})" for table in _WITH_DATA)}
        OR EXISTS (SELECT FROM leases WHERE platform != $1 AND renewed_at + seconds * interval '1 second' > now())
"""
_BEGIN_AFRESH = f"""
    DO $$ BEGIN
        IF (SELECT is_moving_in FROM steerbot_format FOR UPDATE) THEN TRUNCATE {", ".join(_TABLES)}; END IF;
    END $$
"""


class Move:
    def __init__(self, source: Source, target: PostgresJournal) -> None:
        self.source = source
        self.target = target
        self.moved: Counter[str] = Counter()  # how many of each kind of thing
        self.damaged: list[str] = []  # the keys of threads that had lost a value before the move
        self.unreadable: set[str] = set()  # the keys of threads that no bot could load, which are left out

    async def copy(self, on_progress: Callable[[int, int], None]) -> None:
        """`on_progress` hears how many threads are done, and of how many."""
        threads = await self.source.threads()
        for done, thread in enumerate(threads, 1):
            if await self._copy_records(thread):
                await self._copy_files(thread)
            on_progress(done, len(threads))
        await self._copy_ledger(len(threads) - len(self.unreadable))
        await self._copy_entries()
        await self._copy_shelf()

    async def _copy_records(self, thread: OldThread) -> bool:
        ref = thread.ref
        try:
            records = await self.source.journal.records(ref.key)
            loaded = await self.source.journal.load(ref)
        except (ValueError, LookupError):  # one such thread must not hold back all the others
            self.unreadable.add(ref.key)
            return False
        position = 0
        for some in _in_appends(records):
            await self.target.append(Append(ref, position, some, thread.summary))
            position += len(some)
        await self.change("UPDATE threads SET touched = $2 WHERE key = $1", ref.key, thread.touched)
        _require(await self.target.records(ref.key) == records, f"the records of {ref.key}")
        _require(await self.target.load(ref) == loaded, f"the state of {ref.key}")
        self.moved.update(thread=1, record=len(records))
        return True

    async def _copy_files(self, thread: OldThread) -> None:
        ref = thread.ref
        async for key, value in self.source.values(ref):
            if value is None:
                self.damaged.append(ref.key)
                continue
            await self.target.save_value(ref, value)
            _require(await self.target.value(ref, key) == value, f"a stored value of {ref.key}")
            self.moved["file"] += 1
        async for upload, data in self.source.uploads(ref):
            await self.target.put_upload(ref, upload, data)
            _require(await self.target.get_upload(ref, upload) == data, f"an upload of {ref.key}")
            self.moved["file"] += 1

    async def _copy_ledger(self, threads: int) -> None:
        """The appends have booked their usage again, but the source's also covers threads that are long gone."""
        for table, types in (("usage", "text " * 5 + "bigint " * 4 + "float8"), ("spend", "float8 bigint")):
            await self.change(f"DELETE FROM {table}")
            rows = [(date.fromisoformat(day), *rest) for day, *rest in await self.source.rows(f"SELECT * FROM {table}")]
            arrays = ", ".join(f"${number}::{type}[]" for number, type in enumerate(["date", *types.split()], 1))
            for start in range(0, len(rows), _ROWS_AT_ONCE):
                columns = map(list, zip(*rows[start : start + _ROWS_AT_ONCE], strict=True))
                await self.change(f"INSERT INTO {table} SELECT * FROM unnest({arrays})", *columns)
        old, new, now = self.source.journal, self.target, time.time()
        _require(set(await new.usage(Selection())) == set(await old.usage(Selection())), "the usage")
        _require(await new.spent_today(now) == await old.spent_today(now), "today's spending")
        runs = [(run, ref) for run, ref in await old.runs("", 2**62) if ref.key not in self.unreadable]
        _require(Counter(await new.runs("", 2**62)) == Counter(runs), "the runs")
        _require(await new.database.query("SELECT count(*) FROM threads") == [(threads,)], "the threads")
        self.moved["run"] = len(runs)

    async def _copy_entries(self) -> None:
        entries = await self.source.rows("SELECT scope, name, value, at FROM entries")
        for start in range(0, len(entries), _ROWS_AT_ONCE):
            await self.target.put_dated_entries(entries[start : start + _ROWS_AT_ONCE])
        stored = await self.target.database.query("SELECT scope, name, value, at FROM entries", seconds=_LONG_SECONDS)
        _require(set(stored) == set(entries), "the schedules and other entries")
        for name, at in await self.source.rows("SELECT name, at FROM marks"):
            await self.target.advance_mark(name, at)
            _require(await self.target.mark(name) == at, f"the mark {name}")

    async def _copy_shelf(self) -> None:
        old, new = self.source.shelf, self.target.shelf
        for scope in await old.scopes(""):
            for name in await old.sizes(scope):
                data = await old.get(scope, name) or b""
                await new.put(scope, name, data)
                _require(await new.get(scope, name) == data, f"the saved files {scope}")

    async def copy_logins(self) -> None:
        """One that has been made on the database since is newer, and stays.

        So this comes last: one that an interrupted move had left would keep out the folder's later token.
        """
        logins = PostgresLogins(self.target.database)
        for key, value, expires_at in await self.source.logins():
            if expires_at > time.time() and await logins.swap(key, None, value, expires_at):
                _require(await logins.get(key) == value, "a login to an MCP server")

    async def change(self, sql: str, *parameters: object) -> None:
        await fencing.write(self.target.database, self.target.epochs.of_all(), sql, *parameters, seconds=_LONG_SECONDS)


@asynccontextmanager
async def moving(folder: Path, url: str, lease_seconds: float) -> AsyncIterator[Move]:
    """The database can be used once the block has ended without an error."""
    try:
        async with Source.open(folder) as source, Database.open(url) as database:
            await migrating.migrate(database)
            target = PostgresJournal(database, folder, lease_seconds)
            async with target.own(_MOVER):
                move = Move(source, target)
                await _begin(move)
                yield move
                await database.query("ANALYZE " + ", ".join(_TABLES), seconds=_LONG_SECONDS)
                await move.copy_logins()
                await move.change("UPDATE steerbot_format SET is_moving_in = false")
    except AlreadyOwned:
        raise SetupError("Another move into that database is under way. Wait for its end.") from None
    except OSError as error:
        remedy = "Fix that. A copy of the folder's database must fit in TMPDIR."
        raise SetupError(f"Cannot move {error.filename or folder}: {error.strerror}. {remedy}") from None


async def _begin(move: Move) -> None:
    database = move.target.database
    [(is_in_use,)] = await database.query(_IS_IN_USE, _MOVER)
    if is_in_use and not await migrating.is_moving_in(database):
        raise SetupError(
            f"The database in {SETTING} is not empty, or a bot is running on it. "
            "If the folder has been moved in already, start the bot. Otherwise name a newly made database."
        )
    await move.change("UPDATE steerbot_format SET is_moving_in = true")
    await database.query(_BEGIN_AFRESH, seconds=_LONG_SECONDS)


def _in_appends(records: Sequence[Record]) -> Iterator[Sequence[Record]]:
    start = size = 0
    for end, record in enumerate(records, 1):
        size += len(codec.encode(record.event))
        if size >= _APPEND_BYTES or end - start == _ROWS_AT_ONCE or end == len(records):
            yield records[start:end]
            start, size = end, 0


def _require(is_same: bool, what: str) -> None:
    if not is_same:
        raise SteerbotError(
            f"The database gave back something other than {what}, so the move is not finished. "
            f"The data folder is as it was: run the move again, or remove {SETTING} to go on with the folder."
        )
