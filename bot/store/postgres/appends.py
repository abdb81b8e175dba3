"""An append as the function `append` in the schema takes it."""

import hashlib
from dataclasses import dataclass
from typing import Any, NamedTuple

from bot.core.events import Event, Record, RunEnded, RunPrepared, RunStarted, Spent
from bot.core.inputs import ThreadRef
from bot.store import codec, outlines
from bot.store.base import message_of, thread_columns
from bot.store.journal import Append
from bot.store.postgres import recall
from bot.store.postgres.fencing import Fence


@dataclass(frozen=True, slots=True)
class Row:
    columns: tuple[Any, ...]
    size: int  # of its events, in bytes
    fence: Fence  # as it stood when the append was decided


class _Fact(NamedTuple):
    """What the ledger needs of an event."""

    person: str = ""
    name: str = ""
    model: str = ""
    outcome: str = ""
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    budget_tokens: int = 0
    dollars: float | None = None


def row_of(append: Append, writer: bytes, fence: Fence) -> Row:
    """Its token is the same only when the same `writer` repeats the same append."""
    ref = append.thread
    events = [codec.encode(record.event) for record in append.records]
    token = hashlib.sha256(writer + f"{append.position} {append.records[0].at!r}".encode())
    for event in events:
        token.update(event.encode())
    records = [_record(ref, record, event) for record, event in zip(append.records, events, strict=True)]
    columns = (token.digest(), ref.key, append.position, *thread_columns(append), records)
    return Row(columns, sum(map(len, events)), fence)


def _record(ref: ThreadRef, record: Record, text: str) -> tuple[Any, ...]:
    event = record.event
    kind = type(event).__name__
    indexed = (message_of(ref, record), _fact(event), recall.change_for(event))
    return (record.run, record.at, kind, text, outlines.outline_of(kind, text), *indexed)


def _fact(event: Event) -> _Fact | None:
    match event:
        case RunStarted():
            return _Fact(person=event.requester.id, name=event.requester.name)
        case RunPrepared():
            return _Fact(model=event.model)
        case RunEnded():
            return _Fact(outcome=event.outcome)
        case Spent():
            return _Fact(
                model=event.model,
                input_tokens=event.input_tokens,
                cached_tokens=event.cached_tokens,
                output_tokens=event.output_tokens,
                budget_tokens=event.unpriced_tokens,
                dollars=event.cost,
            )
    return None
