"""The journal in one SQLite file."""

import asyncio
import json
import sqlite3
import time
from collections.abc import AsyncIterator, Collection, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import aiosqlite

from bot.core.errors import PositionConflict, StoreError
from bot.core.events import Record, Spent
from bot.core.inputs import ThreadRef
from bot.core.policy import Spending
from bot.core.posts import Upload
from bot.core.recall import Recalled
from bot.core.tenure import Tenure
from bot.store import codec, database, ledger_sql, loading, locks, outlines, recall_index, uploads, values
from bot.store.base import MOVED_ON, Pending, SqlJournal, message_of, refused, thread_columns
from bot.store.journal import Append, Candidacy, ValueLost
from bot.store.ledger import Selection, Usage
from bot.store.shelves import FolderShelf

_COLUMNS = ", ".join(f"json_extract(value, '$[{column}]')" for column in range(18))  # of the view `writes`
_APPEND = f"INSERT INTO writes SELECT {_COLUMNS} FROM json_each(?)"
# One row, since each row costs SQLite's thread a wait for the interpreter lock.
_OUTLINES = """SELECT json_group_array(json_array(
                   seq, json(quote(at)), run, kind, event, seq IN (SELECT seq FROM whole_events)
               )) FROM journal WHERE thread = ?"""
_WHOLE = """SELECT seq, at, run, kind, coalesce(whole_events.event, journal.event)
            FROM journal LEFT JOIN whole_events USING (seq)"""
_PUT_ENTRIES = """INSERT INTO entries
                  SELECT json_extract(value, '$[0]'), json_extract(value, '$[1]'), json_extract(value, '$[2]'), ?
                  FROM json_each(?) WHERE true
                  ON CONFLICT (scope, name) DO UPDATE SET value = excluded.value, at = excluded.at"""
_PROBE = "INSERT OR REPLACE INTO probe VALUES (1, randomblob(65536))"


class SqliteJournal(SqlJournal[list[list[Any]]]):
    def __init__(self, db: aiosqlite.Connection, data_dir: Path, *, temporary: bool = False) -> None:
        """A `temporary` journal goes with its process, so nothing in it is worth a flush to disk."""
        super().__init__(data_dir)
        self.shelf = FolderShelf(self._in_folder)
        self._temporary = temporary
        self._db = db
        self._durable: bool | None = None
        self._writing = asyncio.Lock()  # from the choice of how durable a write is, until it is made

    @classmethod
    @asynccontextmanager
    async def open(cls, data_dir: Path, *, temporary: bool = False) -> AsyncIterator["SqliteJournal"]:
        journal = cls(await database.connect(data_dir), data_dir, temporary=temporary)
        try:
            yield journal
        finally:
            await journal._finish_writing()
            await journal._db.close()

    @asynccontextmanager
    async def own(self, platform: str, candidacy: Candidacy | None = None) -> AsyncIterator[Tenure]:
        with locks.own(self._data_dir, platform):
            yield Tenure(platform)

    async def leader_address(self, platform: str) -> str:
        return ""

    def _rows(self, append: Append) -> list[list[Any]]:
        rows = [_row(append.thread, record) for record in append.records]
        rows[-1] += [append.position, append.position + len(rows), *thread_columns(append)]
        return rows

    async def _write(self, batch: Sequence[Pending[list[list[Any]]]]) -> None:
        rows = json.dumps([row for pending in batch for row in pending.rows])
        try:
            async with self._write_turn(durable=any(pending.durable for pending in batch)):
                await self._db.execute_fetchall(_APPEND, (rows,))
        except sqlite3.IntegrityError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
                raise PositionConflict(MOVED_ON) from error
            raise refused(error) from error
        except (sqlite3.DataError, OverflowError) as error:
            raise refused(error) from error
        except sqlite3.Error as error:
            raise self._failure(error) from error

    @asynccontextmanager
    async def _write_turn(self, *, durable: bool) -> AsyncIterator[None]:
        durable = durable and not self._temporary
        async with self._writing:
            if durable != self._durable:
                self._durable = None  # if this is cancelled, SQLite may still do it
                await self._query(f"PRAGMA synchronous = {'FULL' if durable else 'NORMAL'}")
                self._durable = durable
            yield

    async def _query(self, sql: str, *parameters: object) -> list[Any]:
        try:
            return list(await self._db.execute_fetchall(sql, parameters))
        except sqlite3.Error as error:
            raise self._failure(error) from error

    def _failure(self, error: Exception) -> StoreError:
        self._has_failed = True
        return StoreError(f"The database failed: {error}. Check the data folder's disk.")

    async def _probe(self) -> None:
        await self._query(_PROBE)

    async def _outlines(self, thread_key: str) -> str:
        [(rows,)] = await self._query(_OUTLINES, thread_key)
        return str(rows)

    async def _whole_rows(self, numbers: Collection[int]) -> list[loading.Row]:
        return await self._query(f"{_WHOLE} WHERE seq IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))

    async def _all_rows(self, thread_key: str) -> list[loading.Row]:
        return await self._query(f"{_WHOLE} WHERE thread = ? ORDER BY seq", thread_key)

    async def remove(self, thread: ThreadRef) -> None:
        await self._in_folder("remove a thread's uploads", uploads.remove, thread)
        await self._in_folder("remove a thread's values", values.remove, thread.key)
        await self.forget_stop(thread)
        await self._query("DELETE FROM threads WHERE key = ?", thread.key)

    async def save_value(self, thread: ThreadRef, data: bytes) -> str:
        return await self._in_folder("store it", values.save, thread.key, data)

    async def value(self, thread: ThreadRef, key: str) -> bytes:
        data = await self._in_folder("read a stored value", values.read, thread.key, key)
        if data is None:
            raise ValueLost("A stored value is gone or damaged. Restore `values` in the data folder from a backup.")
        return data

    async def save_upload(self, thread: ThreadRef, name: str, data: bytes) -> Upload:
        return await self._in_folder(f"keep a copy of {name}", uploads.save, thread, name, data)

    async def local_copy(self, thread: ThreadRef, upload: Upload) -> Upload:
        return upload

    async def runs(
        self, id_prefix: str, limit: int, selection: Selection | None = None, outcome: str = ""
    ) -> list[tuple[str, ThreadRef]]:
        rows = await self._query(ledger_sql.RUNS, *astuple(selection or Selection()), id_prefix, outcome, limit)
        return [(run, ThreadRef(*ref)) for run, *ref in rows]

    async def usage(self, selection: Selection) -> list[Usage]:
        return [Usage(*row) for row in await self._query(ledger_sql.USAGE, *astuple(selection))]

    async def spent_in_channel(self, thread: ThreadRef, now: float) -> float:
        [(dollars,)] = await self._query(ledger_sql.SPENT_IN_CHANNEL, now, thread.platform, thread.channel)
        return float(dollars)

    async def recall(
        self, words: str, here: ThreadRef, channels: Sequence[str], limit: int, without: Sequence[str] = ()
    ) -> list[Recalled]:
        return await recall_index.search(self._query, words, here, channels, limit, without)

    async def spent_today(self, now: float) -> Spending:
        sql = "SELECT total(dollars), total(unpriced_tokens) FROM spend WHERE day = date(?, 'unixepoch')"
        [(dollars, tokens)] = await self._query(sql, now)
        return Spending(dollars, int(tokens))

    async def advance_mark(self, name: str, at: float) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET at = max(at, excluded.at)"
        await self._query(sql, name, at)

    async def put_entries(self, values: Mapping[tuple[str, str], str], *, durable: bool = False) -> None:
        rows = json.dumps([[*place, value] for place, value in values.items()])
        async with self._write_turn(durable=durable):
            await self._query(_PUT_ENTRIES, time.time(), rows)

    async def remove_entry(self, scope: str, name: str) -> None:
        async with self._write_turn(durable=True):
            await self._query("DELETE FROM entries WHERE scope = ? AND name = ?", scope, name)

    async def remove_old_entries(self, scope: str, *, max_age: float) -> None:
        await self._query("DELETE FROM entries WHERE scope = ? AND at < ?", scope, time.time() - max_age)


def _row(ref: ThreadRef, record: Record) -> list[Any]:
    event = record.event
    tokens = event.unpriced_tokens if isinstance(event, Spent) else 0
    kind = type(event).__name__
    text = codec.encode(event)
    indexed = [message_of(ref, record), tokens, recall_index.change_for(ref, event)]
    return [ref.key, record.run, record.at, kind, text, outlines.outline_of(kind, text), *indexed]
