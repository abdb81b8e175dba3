"""The journal in one SQLite file. Appends that arrive during a write share the next one."""

import asyncio
import json
import sqlite3
import tempfile
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import astuple, dataclass
from math import inf
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import aiosqlite

from bot.core.errors import PositionConflict, RecordRefused, SteerbotError, StoreError
from bot.core.events import CardPosted, MessageReceived, PageSent, Record, Spent, StopRequested, ThreadPlaced
from bot.core.inputs import ThreadRef, place_marker
from bot.core.policy import Spending
from bot.core.posts import Upload
from bot.core.recall import Recalled
from bot.core.state import Status
from bot.core.tenure import Tenure
from bot.store import codec, database, ledger_sql, loading, locks, outlines, recall_index, stop_notes, uploads, values
from bot.store.journal import Append, Candidacy, Loaded, ValueLost
from bot.store.ledger import Selection, Usage

T = TypeVar("T")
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
# Larger than an ordinary append, since a full disk often has room for one more page.
_PROBE = "INSERT OR REPLACE INTO probe VALUES (1, randomblob(65536))"


@dataclass(frozen=True, slots=True)
class _Pending:
    rows: list[list[Any]]
    durable: bool
    written: asyncio.Future[None]


class SqliteJournal:
    def __init__(self, db: aiosqlite.Connection, data_dir: Path, *, temporary: bool = False) -> None:
        """A `temporary` journal goes with its process, so nothing in it is worth a flush to disk."""
        self._temporary = temporary
        self._db = db
        self._data_dir = data_dir
        self._pending: list[_Pending] = []
        self._writer: asyncio.Task[None] | None = None
        self._durable: bool | None = None
        self._writing = asyncio.Lock()  # from the choice of how durable a write is, until it is made
        self._has_failed = False  # since the last append or probe that succeeded

    @classmethod
    @asynccontextmanager
    async def open(cls, data_dir: Path, *, temporary: bool = False) -> AsyncIterator["SqliteJournal"]:
        journal = cls(await database.connect(data_dir), data_dir, temporary=temporary)
        try:
            yield journal
        finally:
            if journal._writer:
                await journal._writer
            await journal._db.close()

    @asynccontextmanager
    async def own(self, platform: str, candidacy: Candidacy | None = None) -> AsyncIterator[Tenure]:
        with locks.own(self._data_dir, platform):
            yield Tenure(platform)

    async def leader_address(self, platform: str) -> str:
        return ""

    def append(self, append: Append) -> asyncio.Future[None]:
        pending = _Pending(_rows(append), append.durable, asyncio.get_running_loop().create_future())
        self._pending.append(pending)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_pending())
        return pending.written

    async def _write_pending(self) -> None:
        while batch := self._pending:
            self._pending = []
            await self._write_batch(batch)
        self._writer = None

    async def _write_batch(self, batch: Sequence[_Pending]) -> None:
        try:
            await self._write(batch)
        except SteerbotError as error:
            is_one_threads_fault = isinstance(error, PositionConflict | RecordRefused)
            for pending in batch:
                if is_one_threads_fault and len(batch) > 1:
                    await self._write_batch([pending])
                else:
                    pending.written.set_exception(error)
        else:
            for pending in batch:
                pending.written.set_result(None)

    async def _write(self, batch: Sequence[_Pending]) -> None:
        rows = json.dumps([row for pending in batch for row in pending.rows])
        try:
            async with self._write_turn(durable=any(pending.durable for pending in batch)):
                await self._db.execute_fetchall(_APPEND, (rows,))
        except sqlite3.IntegrityError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_CONSTRAINT_TRIGGER:
                raise PositionConflict("Another process has written to this thread.") from error
            raise _refused(error) from error
        except (sqlite3.DataError, OverflowError) as error:
            raise _refused(error) from error
        except sqlite3.Error as error:
            raise self._failure(error) from error
        self._has_failed = False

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

    async def is_working(self) -> bool:
        if self._has_failed:
            with suppress(StoreError):
                await self._query(_PROBE)
                self._has_failed = False
        return not self._has_failed

    async def load(self, thread: ThreadRef) -> Loaded:
        [(rows,)] = await self._query(_OUTLINES, thread.key)
        return await loading.load(thread, rows, self._whole_rows)

    async def _whole_rows(self, numbers: Collection[int]) -> list[loading.Row]:
        return await self._query(f"{_WHOLE} WHERE seq IN (SELECT value FROM json_each(?))", json.dumps(list(numbers)))

    async def records(self, thread_key: str) -> list[Record]:
        rows = await self._query(f"{_WHOLE} WHERE thread = ? ORDER BY seq", thread_key)
        return await asyncio.to_thread(lambda: list(map(loading.record_of, rows)))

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

    async def note_stop(self, thread: ThreadRef, stop: StopRequested) -> None:
        await self._in_folder("note a stop", stop_notes.write, thread, stop)

    async def noted_stops(self, threads: Sequence[ThreadRef]) -> dict[ThreadRef, StopRequested]:
        return await self._in_folder("read the noted stops", stop_notes.read, threads) if threads else {}

    async def forget_stop(self, thread: ThreadRef) -> None:
        await self._in_folder("remove the note of a stop", stop_notes.remove, thread)

    async def _in_folder(self, purpose: str, work: Callable[..., T], *arguments: object) -> T:
        """`work` blocks, and takes the data folder first."""
        try:
            return await asyncio.to_thread(work, self._data_dir, *arguments)
        except OSError as error:
            raise StoreError(f"Cannot {purpose}: {error.strerror}. Check the data folder's disk.") from None

    @asynccontextmanager
    async def scratch_file(self) -> AsyncIterator[BinaryIO]:
        try:
            # Not in the system's folder for such files, which is often memory.
            file = await asyncio.to_thread(lambda: tempfile.TemporaryFile(dir=self._data_dir))  # noqa: SIM115
        except OSError as error:
            raise StoreError(f"It cannot be saved: {error.strerror}. Check the data folder's disk.") from None
        try:
            yield file
        finally:
            with suppress(OSError):  # on a full disk, its last bytes cannot be flushed
                await asyncio.to_thread(file.close)

    async def has_thread(self, thread: ThreadRef) -> bool:
        return bool(await self._query("SELECT 1 FROM threads WHERE key = ?", thread.key))

    async def thread_of(self, platform: str, message_id: str) -> ThreadRef | None:
        found = await self._threads("key = (SELECT thread FROM journal WHERE message = ?)", f"{platform}:{message_id}")
        return found[0] if found else None

    async def threads(self, platform: str, status: Status, *, after: float = 0, before: float = inf) -> list[ThreadRef]:
        where = "platform = ? AND status = ? AND touched > ? AND touched < ? ORDER BY touched DESC"
        return await self._threads(where, platform, status, after, before)

    async def live_threads_in(self, platform: str, channel: str) -> list[ThreadRef]:
        return await self._threads("platform = ? AND status = 'live' AND channel = ?", platform, channel)

    async def threads_about(self, topic: str) -> list[ThreadRef]:
        return await self._threads("topic = ? ORDER BY touched DESC", topic)

    async def threads_due(self, platform: str, now: float) -> list[ThreadRef]:
        return await self._threads("platform = ? AND deadline <= ?", platform, now)

    async def _threads(self, where: str, *parameters: object) -> list[ThreadRef]:
        rows = await self._query(f"SELECT platform, id, channel FROM threads WHERE {where}", *parameters)
        return [ThreadRef(*row) for row in rows]

    async def next_deadline(self, platform: str, now: float) -> float | None:
        sql = "SELECT deadline FROM threads WHERE platform = ? AND deadline > ? ORDER BY deadline LIMIT 1"
        return next((deadline for (deadline,) in await self._query(sql, platform, now)), None)

    async def channels(self, platform: str) -> list[str]:
        rows = await self._query("SELECT DISTINCT channel FROM threads WHERE platform = ?", platform)
        return [channel for (channel,) in rows]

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

    async def mark(self, name: str) -> float | None:
        return next((at for (at,) in await self._query("SELECT at FROM marks WHERE name = ?", name)), None)

    async def advance_mark(self, name: str, at: float) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET at = max(at, excluded.at)"
        await self._query(sql, name, at)

    async def entries(self, scope: str) -> dict[str, str]:
        return dict(await self._query("SELECT name, value FROM entries WHERE scope = ?", scope))

    async def entry(self, scope: str, name: str, *, max_age: float = inf) -> str | None:
        sql = "SELECT value FROM entries WHERE scope = ? AND name = ? AND at > ?"
        return next((value for (value,) in await self._query(sql, scope, name, time.time() - max_age)), None)

    async def put_entries(self, values: Mapping[tuple[str, str], str], *, durable: bool = False) -> None:
        rows = json.dumps([[*place, value] for place, value in values.items()])
        async with self._write_turn(durable=durable):
            await self._query(_PUT_ENTRIES, time.time(), rows)

    async def remove_entry(self, scope: str, name: str) -> None:
        async with self._write_turn(durable=True):
            await self._query("DELETE FROM entries WHERE scope = ? AND name = ?", scope, name)

    async def remove_old_entries(self, scope: str, *, max_age: float) -> None:
        await self._query("DELETE FROM entries WHERE scope = ? AND at < ?", scope, time.time() - max_age)


def _rows(append: Append) -> list[list[Any]]:
    ref = append.thread
    summary = append.summary
    last = append.records[-1]
    rows = [_row(ref, record) for record in append.records]
    rows[-1] += [append.position, append.position + len(rows)]
    rows[-1] += [ref.platform, ref.alias or ref.id, ref.channel]
    rows[-1] += [summary.status, summary.deadline, summary.topic or None, last.at if last.is_activity else None]
    return rows


def _row(ref: ThreadRef, record: Record) -> list[Any]:
    event = record.event
    tokens = event.unpriced_tokens if isinstance(event, Spent) else 0
    kind = type(event).__name__
    text = codec.encode(event)
    indexed = [_message(ref, record), tokens, recall_index.change_for(ref, event)]
    return [ref.key, record.run, record.at, kind, text, outlines.outline_of(kind, text), *indexed]


def _message(ref: ThreadRef, record: Record) -> str | None:
    """The platform message that a later reaction or deletion may name."""
    match record.event:
        case MessageReceived(source=id) | PageSent(message_id=id) | CardPosted(message_id=id) if id:
            return f"{ref.platform}:{id}"
        case ThreadPlaced(id=id):
            return f"{ref.platform}:{place_marker(id)}"
    return None


def _refused(error: Exception) -> RecordRefused:
    return RecordRefused(f"the database cannot store a record ({error}). Ask again, with less at once.")
