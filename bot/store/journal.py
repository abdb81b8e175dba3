"""The append-only journal. When `append` returns, its events survive `kill -9`; if `durable`, a power cut too."""

import asyncio
import json
import sqlite3
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import aiosqlite

from bot.core.errors import StoreError
from bot.core.events import CardPosted, CaughtUp, Event, MessageReceived, PageSent, Record
from bot.core.inputs import ThreadRef
from bot.core.state import Status, Thread
from bot.store import codec
from bot.store.database import connect

_COLUMNS = ", ".join(f"json_extract(value, '$[{column}]')" for column in range(11))
_APPEND = f"INSERT INTO writes SELECT {_COLUMNS} FROM json_each(?)"
_DECODE_INLINE = 100_000  # characters; more than this is decoded off the event loop


@dataclass(slots=True)
class _Batch:
    rows: list[list[Any]] = field(default_factory=list)
    durable: bool = False
    waiters: list[asyncio.Future[None]] = field(default_factory=list)


class Journal:
    def __init__(self, db: aiosqlite.Connection) -> None:
        self._db = db
        self._next = _Batch()
        self._writer: asyncio.Task[None] | None = None
        self._durable: bool | None = None

    @classmethod
    @asynccontextmanager
    async def open(cls, data_dir: Path) -> AsyncIterator["Journal"]:
        journal = cls(await connect(data_dir))
        try:
            yield journal
        finally:
            if journal._writer:
                await journal._writer
            await journal._db.close()

    def append(self, thread: Thread, records: Sequence[Record], *, durable: bool) -> asyncio.Future[None]:
        """Appends that arrive during a write share the next one."""
        ref = thread.ref
        rows: list[list[Any]] = [
            [ref.key, r.run, r.at, type(r.event).__name__, codec.encode(r.event), _message(ref, r.event)]
            for r in records
        ]
        if not isinstance(records[0].event, CaughtUp):  # catching up is no sign of life, for retention
            rows[-1] += [ref.platform, ref.id, ref.channel, thread.status, thread.deadline]
        self._next.rows += rows
        self._next.durable |= durable
        self._next.waiters.append(written := asyncio.get_running_loop().create_future())
        self._writer = self._writer or asyncio.create_task(self._write_batches())
        return written

    async def _write_batches(self) -> None:
        while self._next.rows:
            batch, self._next = self._next, _Batch()
            try:
                await self._write(batch)
            except StoreError as error:
                for waiter in batch.waiters:
                    waiter.set_exception(error)
            else:
                for waiter in batch.waiters:
                    waiter.set_result(None)
        self._writer = None

    async def _write(self, batch: _Batch) -> None:
        if batch.durable != self._durable:
            await self._query(f"PRAGMA synchronous = {'FULL' if batch.durable else 'NORMAL'}")
            self._durable = batch.durable
        await self._query(_APPEND, json.dumps(batch.rows))

    async def _query(self, sql: str, *values: object) -> list[Any]:
        try:
            return list(await self._db.execute_fetchall(sql, values))
        except sqlite3.Error as error:
            raise StoreError(f"The database failed: {error}. Check the data folder's disk.") from error

    async def records(self, thread_key: str) -> list[Record]:
        # One row, since each row costs SQLite's thread a wait for the interpreter lock.
        sql = (
            "SELECT json_group_array(json_array(seq, json(quote(at)), run, kind, event)) FROM journal WHERE thread = ?"
        )
        [(rows,)] = await self._query(sql, thread_key)
        return codec.decode(rows) if len(rows) < _DECODE_INLINE else await asyncio.to_thread(codec.decode, rows)

    async def has_thread(self, ref: ThreadRef) -> bool:
        return bool(await self._query("SELECT 1 FROM threads WHERE key = ?", ref.key))

    async def thread_of(self, platform: str, message_id: str) -> ThreadRef | None:
        where = "key = (SELECT thread FROM journal WHERE message = ?)"
        return next(iter(await self._threads(where, f"{platform}:{message_id}")), None)

    async def threads(
        self, platform: str, status: Status, *, after: float = 0, before: float = float("inf")
    ) -> list[ThreadRef]:
        """By when they were last active, latest first."""
        where = "platform = ? AND status = ? AND touched > ? AND touched < ? ORDER BY touched DESC"
        return await self._threads(where, platform, status, after, before)

    async def live_threads_in(self, platform: str, channel: str) -> list[ThreadRef]:
        return await self._threads("platform = ? AND status = 'live' AND channel = ?", platform, channel)

    async def threads_due(self, platform: str, now: float) -> list[ThreadRef]:
        return await self._threads("platform = ? AND deadline <= ?", platform, now)

    async def next_deadline(self, platform: str, now: float) -> float | None:
        sql = "SELECT deadline FROM threads WHERE platform = ? AND deadline > ? ORDER BY deadline LIMIT 1"
        return next((deadline for (deadline,) in await self._query(sql, platform, now)), None)

    async def _threads(self, where: str, *values: object) -> list[ThreadRef]:
        rows = await self._query(f"SELECT platform, id, channel FROM threads WHERE {where}", *values)
        return [ThreadRef(*row) for row in rows]

    async def channels(self, platform: str) -> list[str]:
        return [
            name for (name,) in await self._query("SELECT DISTINCT channel FROM threads WHERE platform = ?", platform)
        ]

    async def runs(self, id_prefix: str, limit: int) -> list[tuple[str, ThreadRef]]:
        """Latest first."""
        sql = """SELECT run, platform, id, channel FROM journal INDEXED BY journal_runs JOIN threads ON key = thread
                 WHERE kind = 'RunStarted' AND instr(run, ?) = 1 ORDER BY seq DESC LIMIT ?"""
        return [(run, ThreadRef(*ref)) for run, *ref in await self._query(sql, id_prefix, limit)]

    async def spent_today(self, now: float) -> float:
        [(dollars,)] = await self._query("SELECT total(dollars) FROM spend WHERE day = date(?, 'unixepoch')", now)
        return float(dollars)

    async def mark(self, name: str) -> float | None:
        return next((at for (at,) in await self._query("SELECT at FROM marks WHERE name = ?", name)), None)

    async def advance_mark(self, name: str, at: float) -> None:
        sql = "INSERT INTO marks VALUES (?, ?) ON CONFLICT (name) DO UPDATE SET at = max(at, excluded.at)"
        await self._query(sql, name, at)

    async def remove(self, ref: ThreadRef) -> None:
        # The thread's row goes last, so that a removal cut short is found and finished.
        await self._query("DELETE FROM journal WHERE thread = ?", ref.key)
        await self._query("DELETE FROM threads WHERE key = ?", ref.key)


def _message(ref: ThreadRef, event: Event) -> str | None:
    """The platform message that a later reaction or deletion may name."""
    match event:
        case MessageReceived(source=id) | PageSent(message_id=id) | CardPosted(message_id=id) if id:
            return f"{ref.platform}:{id}"
    return None
