"""The journal in PostgreSQL. The data folder holds only copies and scratch files, and may be lost.

Every write is flushed, whether or not it is `durable`: this process outlives a crash of the server, and would go on
from records that the server had lost.
"""

import asyncio
import hashlib
import json
import logging
import os
import time
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, suppress
from dataclasses import astuple, replace
from pathlib import Path
from typing import Any, Self

from bot.core.errors import PositionConflict, Replaced, SetupError, SteerbotError, StoreError
from bot.core.inputs import ThreadRef
from bot.core.policy import Spending
from bot.core.posts import Upload
from bot.core.recall import Recalled
from bot.core.tenure import Tenure
from bot.store import folders, loading, stop_notes, uploads
from bot.store.base import Pending, SqlJournal
from bot.store.journal import Append, Candidacy, ValueLost
from bot.store.ledger import Selection, Usage
from bot.store.postgres import appends, fencing, ledger_sql, migrating, recall
from bot.store.postgres.blobs import Blobs, PostgresShelf, digest_of
from bot.store.postgres.database import SECONDS, Database
from bot.store.postgres.fencing import Epochs, Fence
from bot.store.postgres.lease import Leases

log = logging.getLogger(__name__)
_LONG_SECONDS = 60  # for what grows with a thread or with the whole database
_LOAD_SECONDS = 20
_BYTES_A_SECOND = 2**20  # a large append is given longer, as if the network were this slow
_OUTLINES = """SELECT coalesce(json_agg(json_build_array(
                   seq, at, run, kind, coalesce(outline, event), outline IS NOT NULL
               )), '[]')::text FROM journal WHERE thread = $1"""
_ANY_THREAD = "SELECT FROM threads LIMIT 1"
_WHOLE = "SELECT seq, at, run, kind, event FROM journal"
_PROBE = "INSERT INTO probe VALUES (1, $1) ON CONFLICT (id) DO UPDATE SET ballast = excluded.ballast"
_ADVANCE_MARK = "INSERT INTO marks VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET at = greatest(marks.at, $2)"
_PUT_ENTRIES = """INSERT INTO entries
                  SELECT * FROM unnest($1::bytea[], $2::text[], $3::text[], $4::text[], $5::float8[])
                  ON CONFLICT (key) DO UPDATE SET value = excluded.value, at = excluded.at"""


class PostgresJournal(SqlJournal[appends.Row]):
    def __init__(self, database: Database, data_dir: Path, lease_seconds: float) -> None:
        super().__init__(data_dir)
        self.database = database
        self.epochs = Epochs()
        self._blobs = Blobs(self._query, self._change)
        self.shelf = PostgresShelf(self._blobs, self.epochs)
        self._leases = Leases(self._query, self.epochs, lease_seconds)
        self._identity = os.urandom(16)

    @classmethod
    @asynccontextmanager
    async def open(cls, url: str, data_dir: Path, lease_seconds: float = 8) -> AsyncIterator[Self]:
        """Raises `SetupError`, or `StoreError` if the server cannot be reached."""
        async with Database.open(url) as database:
            await migrating.migrate(database)
            await migrating.require_no_move(database)
            await asyncio.to_thread(_prepare, data_dir)
            if await asyncio.to_thread(folders.has_sqlite, data_dir) and not await database.query(_ANY_THREAD):
                log.warning("The database is empty. To keep the threads in %s, run `steerbot move-data`.", data_dir)
            journal = cls(database, data_dir, lease_seconds)
            try:
                yield journal
            finally:
                await journal._finish_writing()

    def own(self, platform: str, candidacy: Candidacy | None = None) -> AbstractAsyncContextManager[Tenure]:
        return self._leases.own(platform, candidacy)

    async def leader_address(self, platform: str) -> str:
        return await self._leases.leader_address(platform)

    def _rows(self, append: Append) -> appends.Row:
        return appends.row_of(append, self._identity, self.epochs.of(append.thread.platform))

    async def _write(self, batch: Sequence[Pending[appends.Row]]) -> None:
        rows = [pending.rows for pending in batch]
        fence = {lease for row in rows for lease in row.fence}
        seconds = SECONDS + sum(row.size for row in rows) / _BYTES_A_SECOND
        columns = [row.columns for row in rows]
        with self._noting_failure():
            await fencing.write(self.database, fence, "SELECT append($1)", columns, seconds=seconds, urgent=True)

    def _may_be_one_threads_fault(self, error: SteerbotError) -> bool:
        return isinstance(error, Replaced) or super()._may_be_one_threads_fault(error)

    async def _query(self, sql: str, *parameters: object, seconds: float = SECONDS, urgent: bool = False) -> list[Any]:
        with self._noting_failure():
            return await self.database.query(sql.replace("?", "$"), *parameters, seconds=seconds, urgent=urgent)

    async def _change(self, fence: Fence, sql: str, *parameters: object, seconds: float = SECONDS) -> Any:
        with self._noting_failure():
            return await fencing.write(self.database, fence, sql, *parameters, seconds=seconds)

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except StoreError as error:
            self._has_failed |= not isinstance(error, PositionConflict | Replaced)
            raise

    async def _probe(self) -> None:
        await self._change((), _PROBE, os.urandom(65_536))  # it holds no data, and a standby must be able to ask

    async def _outlines(self, thread_key: str) -> str:
        [(rows,)] = await self._query(_OUTLINES, thread_key, seconds=_LOAD_SECONDS)
        return str(rows)

    async def _whole_rows(self, numbers: Collection[int]) -> list[loading.Row]:
        return await self._query(f"{_WHOLE} WHERE seq = ANY($1)", list(numbers), seconds=_LONG_SECONDS)

    async def _all_rows(self, thread_key: str) -> list[loading.Row]:
        return await self._query(f"{_WHOLE} WHERE thread = $1 ORDER BY seq", thread_key, seconds=_LONG_SECONDS)

    async def remove(self, thread: ThreadRef) -> None:
        fence = self.epochs.of(thread.platform)
        await self._change(fence, "SELECT remove_thread($1)", thread.key, seconds=_LONG_SECONDS)
        await self._in_folder("remove a thread's uploads", uploads.remove_copies, thread)
        await self.forget_stop(thread)

    async def save_value(self, thread: ThreadRef, data: bytes) -> str:
        key = await digest_of(data)
        await self._blobs.put(self.epochs.of(thread.platform), thread.key, f"value/{key}", data, key)
        return key

    async def value(self, thread: ThreadRef, key: str) -> bytes:
        data = await self._blobs.get(thread.key, f"value/{key}")
        if data is None:
            raise ValueLost("A stored value is gone. Restore the database from a backup.")
        return data

    async def save_upload(self, thread: ThreadRef, name: str, data: bytes) -> Upload:
        upload = Upload(name, str(uploads.new_path(self._data_dir, thread, name)), len(data))
        await self.put_upload(thread, upload, data)
        return upload

    async def put_upload(self, thread: ThreadRef, upload: Upload, data: bytes) -> None:
        await self._blobs.put(self.epochs.of(thread.platform), thread.key, _name_of(upload), data)

    async def get_upload(self, thread: ThreadRef, upload: Upload) -> bytes | None:
        with suppress(ValueLost):
            return await self._blobs.get(thread.key, _name_of(upload))
        return None

    async def local_copy(self, thread: ThreadRef, upload: Upload) -> Upload:
        data = await self.get_upload(thread, upload)
        if data is None:  # the adapter then finds no file, and says so
            return upload
        path = await self._in_folder(f"copy {upload.name}", uploads.write_copy, thread, upload, data)
        return replace(upload, path=str(path))

    async def runs(
        self, id_prefix: str, limit: int, selection: Selection | None = None, outcome: str = ""
    ) -> list[tuple[str, ThreadRef]]:
        parameters = (*astuple(selection or Selection()), id_prefix, outcome, limit)
        rows = await self._query(ledger_sql.RUNS, *parameters, seconds=_LONG_SECONDS)
        return [(run, ThreadRef(*ref)) for run, *ref in rows]

    async def usage(self, selection: Selection) -> list[Usage]:
        return [Usage(*row) for row in await self._query(ledger_sql.USAGE, *astuple(selection), seconds=_LONG_SECONDS)]

    async def spent_in_channel(self, thread: ThreadRef, now: float) -> float:
        [(dollars,)] = await self._query(ledger_sql.SPENT_IN_CHANNEL, now, thread.platform, thread.channel)
        return float(dollars)

    async def spent_today(self, now: float) -> Spending:
        rows = await self._query("SELECT dollars, unpriced_tokens FROM spend WHERE day = day_of($1)", now)
        return Spending(*rows[0]) if rows else Spending(0, 0)

    async def recall(
        self, words: str, here: ThreadRef, channels: Sequence[str], limit: int, without: Sequence[str] = ()
    ) -> list[Recalled]:
        return await recall.search(self._query, words, here, channels, limit, without)

    async def advance_mark(self, name: str, at: float) -> None:
        await self._change(self.epochs.of_all(), _ADVANCE_MARK, name, at)

    async def put_entries(self, values: Mapping[tuple[str, str], str], *, durable: bool = False) -> None:
        now = time.time()
        await self.put_dated_entries([(scope, name, value, now) for (scope, name), value in values.items()])

    async def put_dated_entries(self, entries: Sequence[tuple[str, str, str, float]]) -> None:
        """Each is a scope, name, value and time."""
        rows = sorted((_entry_key(scope, name), scope, name, value, at) for scope, name, value, at in entries)
        if rows:
            await self._change(self.epochs.of_all(), _PUT_ENTRIES, *map(list, zip(*rows, strict=True)))

    async def remove_entry(self, scope: str, name: str) -> None:
        await self._change(self.epochs.of_all(), "DELETE FROM entries WHERE key = $1", _entry_key(scope, name))

    async def remove_old_entries(self, scope: str, *, max_age: float) -> None:
        sql = "DELETE FROM entries WHERE scope = $1 AND at < $2"
        await self._change(self.epochs.of_all(), sql, scope, time.time() - max_age)


def _name_of(upload: Upload) -> str:
    return f"upload/{uploads.id_of(upload)}"


def _entry_key(scope: str, name: str) -> bytes:
    return hashlib.sha256(json.dumps([scope, name]).encode()).digest()


def _prepare(data_dir: Path) -> None:
    try:
        data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        (data_dir / "locks").mkdir(mode=0o700, exist_ok=True)  # a server takes over loops through a socket there
        stop_notes.prepare(data_dir)
    except OSError as error:
        raise SetupError(
            f"Cannot use {data_dir}: {error.strerror}. Set STEERBOT_DATA_DIR to a folder for scratch files."
        ) from None
