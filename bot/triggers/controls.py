"""What people do to a trigger from chat. Anyone who may use the bot can pause one; the rest is for its owner."""

import logging
from dataclasses import replace

from bot.core import reports
from bot.core.clock import Clock
from bot.core.errors import SteerbotError
from bot.core.inputs import Person
from bot.core.text import brief
from bot.triggers import rules, wording
from bot.triggers.book import Book
from bot.triggers.owners import LOST_ACCESS, Owners
from bot.triggers.scheduler import Scheduler
from bot.triggers.trigger import Standing, Trigger

log = logging.getLogger(__name__)
MAX_IN_CHANNEL = 100


class Controls:
    def __init__(self, *, book: Book, owners: Owners, scheduler: Scheduler, clock: Clock) -> None:
        self._book = book
        self._owners = owners
        self._scheduler = scheduler
        self._clock = clock

    def check_room(self, channel: str) -> None:
        if len(self._book.in_channel(channel)) >= MAX_IN_CHANNEL:
            raise SteerbotError(f"This channel has its {MAX_IN_CHANNEL} schedules. Delete one with !schedules first.")

    async def add(self, schedule: Trigger, due: float) -> None:
        standing = Standing(self._clock.now(), schedule=schedule, timing=schedule.timing, due=due)
        async with self._book.lock(schedule.name):
            await self._book.save(schedule.name, standing, durable=True)
            self._scheduler.expect(schedule.name)

    async def click(self, verb: str, name: str, by: Person) -> str:
        async with self._book.lock(name):
            trigger = self._book.trigger(name)
            if trigger is None:
                return "That schedule is gone."
            if objection := await self._objection(verb, trigger, by):
                return objection
            log.info("%s pressed %s on the trigger %s.", by.id, verb, name)
            reply = await self._apply(verb, trigger, await self._scheduler.standing_of(trigger), by)
        self._scheduler.wake([name])
        return reply

    async def _objection(self, verb: str, trigger: Trigger, by: Person) -> str:
        policy = await self._owners.policy(trigger)
        is_approver = policy.names_as_approver(by)
        if not policy.allows(by) and not is_approver:
            return reports.not_allowed(by, policy)
        if verb == "pause":
            return ""
        if await self._owners.allowed(trigger) is None:
            return "" if verb == "delete" else f"{trigger.name} cannot run: {LOST_ACCESS}"
        if by.id != trigger.owner.id and not is_approver:
            return f"Only its owner or an approver can do that to {trigger.name}. You can pause it."
        return ""

    async def _apply(self, verb: str, trigger: Trigger, standing: Standing, by: Person) -> str:
        name = trigger.name
        now = self._clock.now()
        match verb:
            case "delete" if trigger.origin:
                await self._book.remove(name)
                return f"Deleted {name}." + (" Its run goes on until you stop it." if standing.live else "")
            case "run" if standing.live:
                return f"{name} is running already, and never runs twice at once."
            case "run" if trigger.timing:
                await self._book.save(name, replace(standing, requested_at=standing.requested_at or now), durable=True)
                return f"Starting {name}."
            case "pause" if not standing.paused and by.id == trigger.owner.id:
                standing = rules.paused(standing, f"{brief(by.name, 30)} asked.")
            case "pause" if not standing.paused:
                standing = await self._owners.pause(trigger, standing, f"{brief(by.name, 30)} asked.")
            case "resume" if standing.paused:
                standing = rules.resumed(standing, now)
        await self._book.save(name, standing, durable=True)
        return f"{name}: {wording.state_of(trigger, standing)}"
