"""Does what is due for each trigger: counts endings, sums up a storm, and fires on time.

A firing's thread and key follow from the stored standing, and the standing moves on only after the run is stored. So
whatever a crash interrupts is done again, and changes nothing the second time.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from bot.concurrency import Tasks
from bot.core.clock import Clock
from bot.core.errors import SteerbotError
from bot.core.state import Thread
from bot.core.text import brief
from bot.engine.engine import Engine
from bot.engine.handle import ThreadHandle
from bot.triggers import rules, wording
from bot.triggers.alarms import Alarms
from bot.triggers.book import Book
from bot.triggers.owners import LOST_ACCESS, Owners
from bot.triggers.trigger import Standing, Trigger

log = logging.getLogger(__name__)
_RETRY_SECONDS = 5


class Scheduler:
    def __init__(self, *, engine: Engine, book: Book, owners: Owners, clock: Clock, tasks: Tasks) -> None:
        self.alarms = Alarms(clock, self._ring)
        self._engine = engine
        self._book = book
        self._owners = owners
        self._clock = clock
        self._tasks = tasks
        self._waiting: defaultdict[str, set[str]] = defaultdict(set)  # names, by the key of the thread that they await

    def wake(self, names: Iterable[str]) -> None:
        for name in names:
            self.alarms.set(name, 0)

    def expect(self, name: str) -> None:
        """Makes sure of waking for whatever the stored standing has to come."""
        standing = self._book.standings[name]
        times = (0 if standing.live else None, rules.next_firing(standing), rules.summary_time(standing))
        for at in times:
            if at is not None:
                self.alarms.set(name, at)

    def hear(self, thread: Thread) -> None:
        if thread.ref.key in self._waiting and thread.status != "live":
            self.wake(self._waiting.pop(thread.ref.key))

    async def standing_of(self, trigger: Trigger) -> Standing:
        """For whoever holds its lock."""
        now = self._clock.now()
        standing = rules.timed(self._book.standings.get(trigger.name) or Standing(now), trigger, now)
        await self._book.save(trigger.name, standing)
        return standing

    def _ring(self, name: str) -> None:
        self._tasks.spawn(self._attend(name))

    async def _attend(self, name: str) -> None:
        try:
            async with self._book.lock(name):
                trigger = self._book.trigger(name)
                if trigger:
                    await self._do_what_is_due(trigger)
                if not trigger or rules.is_spent(self._book.standings[name]):
                    await self._book.remove(name)
        except Exception as error:
            log.error("The trigger %s will try again. %s", name, error, exc_info=not isinstance(error, SteerbotError))
            self.alarms.set(name, self._clock.now() + _RETRY_SECONDS)

    async def _do_what_is_due(self, trigger: Trigger) -> None:
        standing = await self._count_endings(trigger, await self.standing_of(trigger))
        await self._book.save(trigger.name, standing)
        if trigger.timing:
            at = None if standing.live else rules.next_firing(standing)
        else:
            at = rules.summary_time(standing)
        if at is None:
            return
        if at > self._clock.now():
            self.alarms.set(trigger.name, at)
            return
        changed = await self._fire(trigger, standing)
        if changed != standing:
            await self._book.save(trigger.name, changed)
            self.wake([trigger.name])

    async def _count_endings(self, trigger: Trigger, standing: Standing) -> Standing:
        for ref in standing.live:
            thread = await self._engine.thread(ref)
            if self._must_wait(trigger, thread):
                continue
            failure = rules.failure_in(thread.state)
            standing = rules.ended(standing, ref, failure)
            if failure and standing.failures >= rules.MAX_FAILURES and not standing.paused:
                why = f"it failed {standing.failures} times in a row. The last time: {brief(failure, 300)}"
                standing = await self._owners.pause(trigger, standing, why)
        return standing

    def _must_wait(self, trigger: Trigger, thread: ThreadHandle) -> bool:
        is_live = thread.state.status == "live"
        if is_live:
            self._waiting[thread.ref.key].add(trigger.name)
        return is_live

    async def _fire(self, trigger: Trigger, standing: Standing) -> Standing:
        owner = await self._owners.allowed(trigger)
        if owner is None:
            return await self._owners.pause(trigger, standing, LOST_ACCESS)
        now = self._clock.now()
        if standing.storm and not trigger.timing:
            firing = wording.on_storm(trigger, owner, standing.storm)
        else:
            firing = wording.on_schedule(trigger, owner, standing, now)
        ref = trigger.thread_for(firing.key)
        thread = await self._engine.thread(ref)
        fired = await thread.fire(firing)
        if fired == "busy":  # a DM has only the one thread
            if not self._must_wait(trigger, thread):
                self.wake([trigger.name])
            return standing
        if not trigger.timing:
            return replace(standing, storm=None, live=(*standing.live, ref))
        # A repeat was made before a crash, so it does not stand for the times since.
        covers_until = now if fired == "started" else rules.next_firing(standing) or now
        return rules.fired(standing, ref, covers_until=covers_until)
