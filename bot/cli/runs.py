"""`steerbot runs`: who asked, steered, answered, approved and stopped, and what ran. It only reads."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from itertools import takewhile
from typing import Any

from tabulate import tabulate

from bot.config.settings import Settings
from bot.core import events as e
from bot.core.errors import SteerbotError
from bot.core.inputs import Person, ThreadRef
from bot.core.text import brief, count, dollars, head_and_tail, visible
from bot.store import codec
from bot.store.database import FILE_NAME
from bot.store.journal import Journal
from bot.store.sqlite import SqliteJournal

_SHOWN_CHARS = 2_000


@dataclass(frozen=True, slots=True)
class _Trail:
    run: str
    thread: ThreadRef
    records: Sequence[e.Record]


@dataclass(frozen=True, slots=True)
class _Overview:
    """Its fields are the keys of the export."""

    id: str
    started: str
    thread: str
    requester: str
    outcome: str
    cost: str
    cached: str  # the share of its input that was read from a provider's cache
    task: str


async def runs(settings: Settings, id: str, limit: int, *, as_json: bool) -> int:
    id = id.strip().lower()
    trails = []
    if (settings.data_dir / FILE_NAME).exists():
        async with SqliteJournal.open(settings.data_dir) as journal:
            trails = await _read(journal, id, limit=2 if id else limit)
    if not id:
        overviews = [_overview(trail) for trail in trails]
        print(json.dumps(list(map(asdict, overviews)), indent=2) if as_json else _table(overviews))
        return 0
    if len(trails) != 1:
        problem = "More than one run begins with" if trails else "There is no run"
        raise SteerbotError(f"{problem} {id}. `steerbot runs` lists their ids.")
    (trail,) = trails
    if as_json:
        print(json.dumps(asdict(_overview(trail)) | {"events": list(map(_export, trail.records))}, indent=2))
    else:
        print(f"Run {trail.run} in {trail.thread.key}", *_audit_trail(trail.records), sep="\n")
    return 0


async def _read(journal: Journal, id_prefix: str, limit: int) -> list[_Trail]:
    threads: dict[str, list[e.Record]] = {}
    trails = []
    for run, ref in await journal.runs(id_prefix, limit):
        if ref.key not in threads:
            threads[ref.key] = await journal.records(ref.key)
        trails.append(_Trail(run, ref, _records_of(run, threads[ref.key])))
    return trails


def _export(record: e.Record) -> dict[str, Any]:
    data = json.loads(codec.encode(record.event))
    return {"time": _time(record.at), "event": type(record.event).__name__, "data": data}


def _records_of(run: str, records: Sequence[e.Record]) -> list[e.Record]:
    """With the arrival of messages that waited for this run, and their edits."""
    moved = {r.event.id for r in records if r.run == run and isinstance(r.event, e.MessageMoved)}
    return [
        record
        for record in records
        if record.run == run
        or (isinstance(record.event, e.MessageReceived | e.MessageEdited) and record.event.id in moved)
    ]


def _overview(trail: _Trail) -> _Overview:
    records = trail.records
    at, start = next((record.at, record.event) for record in records if isinstance(record.event, e.RunStarted))
    events = [record.event for record in records]
    spent = [event for event in events if isinstance(event, e.Spent)]
    since_settled = takewhile(lambda event: not event.settles, reversed(spent))
    tasks = {
        event.id for event in events if isinstance(event, e.MessageReceived | e.MessageMoved) and event.fate == "task"
    }
    texts = (event.text for event in events if isinstance(event, e.MessageReceived) and event.id in tasks)
    return _Overview(
        id=trail.run,
        started=_time(at),
        thread=trail.thread.key,
        requester=_who(start.requester),
        outcome=next((event.outcome for event in events if isinstance(event, e.RunEnded)), "live"),
        cost=dollars(sum(event.cost or 0 for event in spent), any(event.cost is None for event in since_settled)),
        cached=_cached_share(spent),
        task=next(texts, start.inherited or start.job),
    )


def _cached_share(spent: Sequence[e.Spent]) -> str:
    reported = [event for event in spent if not event.estimated]
    tokens = sum(event.input_tokens for event in reported)
    return f"{sum(event.cached_tokens for event in reported) / tokens:.0%}" if tokens else ""


def _table(overviews: Sequence[_Overview]) -> str:
    columns = ("id", "started", "requester", "outcome", "cost", "cached", "task")
    rows = [[visible(brief(getattr(overview, column), 50)) for column in columns] for overview in overviews]
    return tabulate(rows, columns, disable_numparse=True) if rows else "No runs yet."


def _audit_trail(records: Sequence[e.Record]) -> Iterator[str]:
    for record in records:
        if text := _describe(record.event):
            yield f"{_time(record.at)}  " + visible(text).replace("\n", "\n    ")


def _describe(event: e.Event) -> str:
    match event:
        case e.RunStarted():
            return f"{_who(event.requester)} started a run ({event.job}) {event.inherited}".strip()
        case e.MessageReceived():
            return f"{_who(event.author)} [{event.fate} {event.id}]: {event.text}"
        case e.MessageEdited():
            return f"message {event.id} was edited: {event.text}"
        case e.MessageMoved():
            return f"message {event.id} is now: {event.fate}"
        case e.Told(ids=ids) if ids:
            return f"{event.context} read {', '.join(ids)}"
        case e.SteerRaised():
            return f"{_who(event.by)} chose Interrupt now"
        case e.CallPlanned():
            return f"call {event.id} planned by {event.context}: {event.tool} {event.arguments}"
        case e.WriteHeld():
            return f"call {event.id} is a request to {event.write.service}: {event.write.title}"
        case e.ServicesRead():
            return "read " + ", ".join(f"{service} {count(reads, 'time')}" for service, reads in event.counts.items())
        case e.PullRequestOpened():
            return f"pull request {event.pull_request.url}"
        case e.GrantsRevoked():
            return f"revoked: {'; '.join(event.grants)}"
        case e.CallStarted():
            return f"call {event.id} started ({event.effect})"
        case e.CallFinished():
            return f"call {event.id} {event.outcome}: {head_and_tail(event.text, _SHOWN_CHARS)}"
        case e.PromptOpened():
            return f"{event.kind} {event.id} asked for {', '.join((event.owner, *event.others))}"
        case e.PromptClosed():
            by = f" by {_who(event.by)}" if event.by else ""
            return f"prompt {event.id} {event.verdict}{by}" + (f": {event.text}" if event.text else "")
        case e.StopRequested():
            who = _who(event.by) if event.by else "the bot"
            return f"{who} stopped the run (then: {event.then}) {event.text}".strip()
        case e.Whispered():
            return f"{_who(event.to)} was told privately: {event.text}"
        case e.RunRecovered():
            return "recovered after a restart"
        case e.Compacted():
            return f"{event.context} was compacted"
        case e.Trimmed():
            return f"{event.context} goes on without its {event.trim}"
        case e.Corrected():
            return f"{event.context} was corrected: {event.text}"
        case e.RunEnded():
            return f"ended, {event.outcome}: {event.text}"
    return ""


def _who(person: Person) -> str:
    return f"{brief(person.name, 30)} ({person.id})"


def _time(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
