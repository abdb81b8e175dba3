"""What the journals in SQLite and in PostgreSQL share. Appends that arrive during a write share the next one."""

import asyncio
import tempfile
import time
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from math import inf
from pathlib import Path
from typing import Any, BinaryIO, Generic, TypeVar

from bot.core.errors import PositionConflict, RecordRefused, SteerbotError, StoreError
from bot.core.events import CardPosted, MessageReceived, PageSent, Record, StopRequested, ThreadPlaced
from bot.core.inputs import ThreadRef, place_marker
from bot.core.state import Status
from bot.store import loading, stop_notes
from bot.store.journal import Append, Loaded

T = TypeVar("T")
Rows = TypeVar("Rows")  # an append, as a database takes it
MOVED_ON = "Another process has written to this thread."


@dataclass(frozen=True, slots=True)
class Pending(Generic[Rows]):
    rows: Rows
    durable: bool
    written: asyncio.Future[None]

    def end(self, error: Exception | None = None) -> None:
        if self.written.cancelled():  # with the task that awaited it
            return
        if error:
            self.written.set_exception(error)
        else:
            self.written.set_result(None)


class SqlJournal(ABC, Generic[Rows]):
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._pending: list[Pending[Rows]] = []
        self._writer: asyncio.Task[None] | None = None
        self._has_failed = False  # since the last append or probe that succeeded

    @abstractmethod
    def _rows(self, append: Append) -> Rows: ...

    @abstractmethod
    async def _write(self, batch: Sequence[Pending[Rows]]) -> None:
        """All of it or none."""

    @abstractmethod
    async def _query(self, sql: str, *parameters: object) -> list[Any]:
        """Parameters are numbered: `?1`, `?2`."""

    @abstractmethod
    async def _probe(self) -> None:
        """Writes more than an ordinary append does, since a full disk often has room for one more page."""

    @abstractmethod
    async def _outlines(self, thread_key: str) -> str:
        """As `loading.load` takes them."""

    @abstractmethod
    async def _whole_rows(self, numbers: Collection[int]) -> list[loading.Row]: ...

    @abstractmethod
    async def _all_rows(self, thread_key: str) -> list[loading.Row]: ...

    def append(self, append: Append) -> asyncio.Future[None]:
        pending = Pending(self._rows(append), append.durable, asyncio.get_running_loop().create_future())
        self._pending.append(pending)
        if self._writer is None:
            self._writer = asyncio.create_task(self._write_pending())
        return pending.written

    async def _write_pending(self) -> None:
        while batch := self._pending:
            self._pending = []
            await self._write_batch(batch)
        self._writer = None

    async def _write_batch(self, batch: Sequence[Pending[Rows]]) -> None:
        try:
            await self._write(batch)
        except SteerbotError as error:
            for pending in batch:
                if len(batch) > 1 and self._may_be_one_threads_fault(error):
                    await self._write_batch([pending])
                else:
                    pending.end(error)
        else:
            self._has_failed = False
            for pending in batch:
                pending.end()

    def _may_be_one_threads_fault(self, error: SteerbotError) -> bool:
        return isinstance(error, PositionConflict | RecordRefused)

    async def _finish_writing(self) -> None:
        if self._writer:
            await self._writer

    async def is_working(self) -> bool:
        if self._has_failed:
            with suppress(StoreError):
                await self._probe()
                self._has_failed = False
        return not self._has_failed

    async def load(self, thread: ThreadRef) -> Loaded:
        return await loading.load(thread, await self._outlines(thread.key), self._whole_rows)

    async def records(self, thread_key: str) -> list[Record]:
        rows = await self._all_rows(thread_key)
        return await asyncio.to_thread(lambda: list(map(loading.record_of, rows)))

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
        return bool(await self._query("SELECT 1 FROM threads WHERE key = ?1", thread.key))

    async def thread_of(self, platform: str, message_id: str) -> ThreadRef | None:
        where = "key = (SELECT thread FROM journal WHERE message = ?1 ORDER BY seq LIMIT 1)"
        found = await self._threads(where, f"{platform}:{message_id}")
        return found[0] if found else None

    async def threads(self, platform: str, status: Status, *, after: float = 0, before: float = inf) -> list[ThreadRef]:
        where = "platform = ?1 AND status = ?2 AND touched > ?3 AND touched < ?4 ORDER BY touched DESC"
        return await self._threads(where, platform, status, after, before)

    async def live_threads_in(self, platform: str, channel: str) -> list[ThreadRef]:
        return await self._threads("platform = ?1 AND status = 'live' AND channel = ?2", platform, channel)

    async def threads_about(self, topic: str) -> list[ThreadRef]:
        return await self._threads("topic = ?1 ORDER BY touched DESC", topic)

    async def threads_due(self, platform: str, now: float) -> list[ThreadRef]:
        return await self._threads("platform = ?1 AND deadline <= ?2", platform, now)

    async def _threads(self, where: str, *parameters: object) -> list[ThreadRef]:
        rows = await self._query(f"SELECT platform, id, channel FROM threads WHERE {where}", *parameters)
        return [ThreadRef(*row) for row in rows]

    async def next_deadline(self, platform: str, now: float) -> float | None:
        sql = "SELECT deadline FROM threads WHERE platform = ?1 AND deadline > ?2 ORDER BY deadline LIMIT 1"
        return next((deadline for (deadline,) in await self._query(sql, platform, now)), None)

    async def channels(self, platform: str) -> list[str]:
        rows = await self._query("SELECT DISTINCT channel FROM threads WHERE platform = ?1", platform)
        return [channel for (channel,) in rows]

    async def mark(self, name: str) -> float | None:
        return next((at for (at,) in await self._query("SELECT at FROM marks WHERE name = ?1", name)), None)

    async def entries(self, scope: str) -> dict[str, str]:
        rows = await self._query("SELECT name, value FROM entries WHERE scope = ?1", scope)
        return dict(sorted(rows))  # here, since a server's order depends on its locale

    async def entry(self, scope: str, name: str, *, max_age: float = inf) -> str | None:
        sql = "SELECT value FROM entries WHERE scope = ?1 AND name = ?2 AND at > ?3"
        return next((value for (value,) in await self._query(sql, scope, name, time.time() - max_age)), None)


def message_of(ref: ThreadRef, record: Record) -> str | None:
    """The platform message that a later reaction or deletion may name."""
    match record.event:
        case MessageReceived(source=id) | PageSent(message_id=id) | CardPosted(message_id=id) if id:
            return f"{ref.platform}:{id}"
        case ThreadPlaced(id=id):
            return f"{ref.platform}:{place_marker(id)}"
    return None


def thread_columns(append: Append) -> list[Any]:
    """Its platform, id, channel, status, deadline and topic, and when it was active if it was."""
    ref, summary, last = append.thread, append.summary, append.records[-1]
    place = [ref.platform, ref.alias or ref.id, ref.channel]
    return [*place, summary.status, summary.deadline, summary.topic or None, last.at if last.is_activity else None]


def refused(error: Exception) -> RecordRefused:
    return RecordRefused(f"the database cannot store a record ({error}). Ask again, with less at once.")
