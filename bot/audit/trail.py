"""One run's records, and what they add up to."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import takewhile

from bot.core import events as e
from bot.core.inputs import Person, ThreadRef
from bot.core.text import brief, dollars
from bot.store.journal import Journal, ValueLost


@dataclass(frozen=True, slots=True)
class Trail:
    run: str
    thread: ThreadRef
    records: Sequence[e.Record]

    @classmethod
    def of(cls, run: str, thread: ThreadRef, all_records: Sequence[e.Record]) -> "Trail":
        """With the arrival of messages that waited for this run, their edits, and the protections that it found."""
        lead_up = _protections_before(run, all_records)
        moved = {r.event.id for r in all_records if r.run == run and isinstance(r.event, e.MessageMoved)}
        records = [
            record
            for record in all_records
            if record.run == run
            or (isinstance(record.event, e.MessageReceived | e.MessageEdited) and record.event.id in moved)
        ]
        return cls(run, thread, sorted(lead_up, key=lambda record: record.at) + records)

    @property
    def events(self) -> list[e.Event]:
        return [record.event for record in self.records]


def _protections_before(run: str, all_records: Sequence[e.Record]) -> list[e.Record]:
    """Those in force when it began, and any that was lifted since the run before, which no other trail has."""
    in_force: dict[str, e.Record] = {}
    lifted: list[e.Record] = []
    for record in takewhile(lambda record: record.run != run, all_records):
        match record.event:
            case e.Protected(path=path):
                in_force[path] = record
            case e.Unprotected(path=path):
                lifted += [in_force.pop(path), record]
            case e.RunEnded():
                lifted = []
    return [*in_force.values(), *lifted]


async def requests_in(trail: Trail, journal: Journal) -> dict[str, str]:
    """All that an approver was shown of each write to a service, by its call's id."""
    requests = {}
    for event in trail.events:
        if isinstance(event, e.WriteHeld):
            try:
                requests[event.id] = (await journal.value(trail.thread, event.write.text_key)).decode()
            except ValueLost as error:
                requests[event.id] = str(error)
    return requests


@dataclass(frozen=True, slots=True)
class Overview:
    """Its fields are the keys of the export."""

    id: str
    started: str
    thread: str
    requester: str
    outcome: str
    cost: str
    cached: str  # the share of its input that was read from a provider's cache
    task: str


def overview(trail: Trail) -> Overview:
    at, start = next((record.at, record.event) for record in trail.records if isinstance(record.event, e.RunStarted))
    events = trail.events
    spent = [event for event in events if isinstance(event, e.Spent)]
    since_settled = takewhile(lambda event: not event.settles, reversed(spent))
    tasks = {
        event.id for event in events if isinstance(event, e.MessageReceived | e.MessageMoved) and event.fate == "task"
    }
    texts = (event.text for event in events if isinstance(event, e.MessageReceived) and event.id in tasks)
    return Overview(
        id=trail.run,
        started=moment(at),
        thread=trail.thread.key,
        requester=who(start.requester),
        outcome=next((event.outcome for event in events if isinstance(event, e.RunEnded)), "live"),
        cost=dollars(sum(event.cost or 0 for event in spent), any(event.cost is None for event in since_settled)),
        cached=_cached_share(spent),
        task=next(texts, start.inherited or start.job),
    )


def _cached_share(spent: Sequence[e.Spent]) -> str:
    reported = [event for event in spent if not event.estimated]
    tokens = sum(event.input_tokens for event in reported)
    return f"{sum(event.cached_tokens for event in reported) / tokens:.0%}" if tokens else ""


def who(person: Person) -> str:
    return f"{brief(person.name, 30)} ({person.id})"


def moment(at: float) -> str:
    return f"{datetime.fromtimestamp(at, UTC):%Y-%m-%dT%H:%M:%SZ}"
