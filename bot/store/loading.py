"""Rebuilds a thread from a database's rows, reading only those long texts that are still in its state."""

import asyncio
import json
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any, TypeAlias

from bot.core.events import Record
from bot.core.fold import replay
from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.store import codec, outlines
from bot.store.journal import Loaded

Row: TypeAlias = Sequence[Any]  # a record's number, time, run, kind and event
_INLINE = 100_000  # characters; more than this is decoded off the event loop


async def load(ref: ThreadRef, rows: str, read_whole: Callable[[Collection[int]], Awaitable[list[Row]]]) -> Loaded:
    """`rows` is a JSON array of rows, each followed by whether its event is only an outline."""
    loading = _Loading(ref)
    if len(rows) < _INLINE:
        loading.sketch(rows)
    else:
        await asyncio.to_thread(loading.sketch, rows)
    while loading.needed:  # a text may turn out to be only spaces, and let an earlier one stand
        await asyncio.to_thread(loading.fill_in, await read_whole(loading.needed))
    return loading.result()


def record_of(row: Row) -> Record:
    _, at, run, kind, event = row
    return Record(at, run, codec.decode(kind, event))


class _Loading:
    def __init__(self, ref: ThreadRef) -> None:
        self.needed: set[int] = set()
        self._ref = ref
        self._records: dict[int, Record] = {}
        self._outlined: set[int] = set()
        self._state = Thread(ref)
        self._active_at = 0.0

    def sketch(self, rows: str) -> None:
        for number, at, run, kind, event, is_outline in sorted(json.loads(rows)):
            if is_outline:
                self._outlined.add(number)
            text = outlines.numbered(event, number) if is_outline else event
            self._records[number] = record_of((number, at, run, kind, text))
        self._active_at = max((record.at for record in self._records.values() if record.is_activity), default=0)
        self._replay()

    def fill_in(self, rows: Sequence[Row]) -> None:
        self._records |= {row[0]: record_of(row) for row in rows}
        self._outlined -= self.needed
        self._replay()

    def _replay(self) -> None:
        self._state = replay(self._ref, self._records.values())
        self.needed = self._outlined & outlines.needed_by(self._state) if self._outlined else set()

    def result(self) -> Loaded:
        return Loaded(self._state, position=len(self._records), active_at=self._active_at)
