"""Takes a webhook or an alert to its thread, or else into the storm's summary. Either is stored before it returns."""

import asyncio
import logging
from dataclasses import dataclass
from typing import Literal, TypeAlias

import regex

from bot.core.clock import Clock
from bot.core.firings import Fired, Report
from bot.core.inputs import ThreadRef
from bot.core.text import brief
from bot.engine.engine import Engine
from bot.engine.shared import DAY
from bot.store.journal import Journal
from bot.triggers import rules, wording
from bot.triggers.book import Book
from bot.triggers.owners import LOST_ACCESS, Owners
from bot.triggers.scheduler import Scheduler
from bot.triggers.trigger import Standing, Start, Trigger

log = logging.getLogger(__name__)
Taken: TypeAlias = Fired | Literal["summed up", "no match", "paused"]
_DELIVERIES = "deliveries"
_SUMMED_UP = "summed up"
_SAME_BODY_SECONDS = 600
_REMEMBERED = 8 * DAY  # longer than any sender retries, or catch-up looks back
_MATCH_SECONDS = 1
_SAMPLE_CHARS = 400


@dataclass(frozen=True, slots=True)
class Event:
    """Its texts have been masked."""

    id: str
    report: Report
    is_unique: bool = True  # False if the id is only a digest, which a later event with the same words would share
    subject: str = ""  # events that have the same one share a thread
    thread: ThreadRef | None = None  # of an alert
    sent_at: float | None = None


class Events:
    def __init__(
        self,
        *,
        engine: Engine,
        journal: Journal,
        book: Book,
        owners: Owners,
        scheduler: Scheduler,
        clock: Clock,
    ) -> None:
        self._engine = engine
        self._journal = journal
        self._book = book
        self._owners = owners
        self._scheduler = scheduler
        self._clock = clock
        self._tidied_at = 0.0

    async def take(self, trigger: Trigger, event: Event) -> Taken:
        if trigger.match and not await asyncio.to_thread(_matches, trigger, event.report.text):
            return "no match"
        async with self._book.lock(trigger.name):
            standing = await self._scheduler.standing_of(trigger)
            if event.sent_at is not None and event.sent_at < standing.heeds_from:
                # Once it was there, the post was this trigger's, so a later one must not take it.
                return "paused" if event.sent_at >= standing.known_from else "no match"
            taken = "paused" if standing.paused else await self._take(trigger, standing, event)
            self._scheduler.expect(trigger.name)
        await self._tidy()
        return taken

    async def _take(self, trigger: Trigger, standing: Standing, event: Event) -> Taken:
        now = self._clock.now()
        delivery = _DELIVERIES, f"{trigger.name} {event.id}"
        known = await self._journal.entry(*delivery, max_age=_REMEMBERED if event.is_unique else _SAME_BODY_SECONDS)
        if known == _SUMMED_UP:
            return "repeat"
        owner = await self._owners.allowed(trigger)
        if owner is None or (trigger.from_bot and rules.may_be_a_loop(standing, now)):
            why = f"a bot has started {rules.MAX_DAILY_ALERTS} runs in a day, and may be answering me."
            standing = await self._owners.pause(trigger, standing, why if owner else LOST_ACCESS)
            await self._book.save(trigger.name, standing)
            return "paused"

        key = known or (delivery[1] if event.is_unique else f"{delivery[1]} {now!r}")
        ref = event.thread or trigger.thread_for(f"key {event.subject}" if event.subject else key)
        thread = await self._engine.thread(ref)
        if not thread.state.run and key not in thread.state.seen:
            start = Start(now, opened_thread=thread.state.since is None)
            if not rules.may_start(standing, trigger, start):
                sample = brief(f"{event.subject} {event.report.text}", _SAMPLE_CHARS)
                standing = rules.stormed(standing, sample, now)
                await self._book.save(trigger.name, standing, durable=True, beside={delivery: _SUMMED_UP})
                return "summed up"
            standing = rules.started(standing, trigger, ref, start)
        # First, so that a repeat after a crash gets the same key, and the sender does not wait behind the run's start.
        await self._book.save(trigger.name, standing, beside={} if known or event.is_unique else {delivery: key})
        return await thread.fire(wording.on_event(trigger, owner, key, event.report))

    async def _tidy(self) -> None:
        if self._clock.now() - self._tidied_at > DAY:
            self._tidied_at = self._clock.now()
            await self._journal.remove_old_entries(_DELIVERIES, max_age=_REMEMBERED)


def _matches(trigger: Trigger, text: str) -> bool:
    try:
        return bool(regex.search(trigger.match, text, timeout=_MATCH_SECONDS, concurrent=True))
    except TimeoutError:
        log.warning("triggers.%s.match took too long, so the event counts as a match. Simplify it.", trigger.name)
        return True
