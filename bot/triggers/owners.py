"""Whether a trigger's owner may still use the bot in its channel, and telling them of a pause."""

import asyncio
import logging
from contextlib import suppress

from bot.core.errors import SteerbotError
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Policy
from bot.core.rules import access
from bot.engine.connection import Connection
from bot.engine.engine import Engine
from bot.engine.shared import notes_of
from bot.triggers import rules, wording
from bot.triggers.trigger import Standing, Trigger

log = logging.getLogger(__name__)
LOST_ACCESS = "its owner may no longer use this bot here."
_LOOK_UP_SECONDS = 2


class Owners:
    def __init__(self, engine: Engine, connection: Connection) -> None:
        self._engine = engine
        self._connection = connection

    async def policy(self, trigger: Trigger) -> Policy:
        return (await self._engine.thread(notes_of(trigger.platform, trigger.channel))).policy

    async def allowed(self, trigger: Trigger) -> Person | None:
        """The owner as they are now. If the platform does not say, the run checks again before it does anything."""
        owner = trigger.owner
        policy = await self.policy(trigger)
        if access.depends_on_groups(owner, policy):
            current = await self._look_up(trigger)
            if current is None:
                return owner
            owner = current
        return owner if policy.allows(owner) else None

    async def _look_up(self, trigger: Trigger) -> Person | None:
        place = trigger.origin or ThreadRef(trigger.platform, trigger.channel, trigger.channel)
        if self._connection.is_online:
            with suppress(SteerbotError, TimeoutError):
                async with asyncio.timeout(_LOOK_UP_SECONDS):
                    return await self._connection.client.adapter.current(trigger.owner, place)
        return None

    async def pause(self, trigger: Trigger, standing: Standing, why: str) -> Standing:
        """Tells first, under a key that a crash leaves the same. The caller stores the result."""
        log.warning("The trigger %s is paused: %s", trigger.name, why)
        key = f"paused {trigger.name} {standing.since!r} {standing.pauses}"
        thread = await self._engine.thread(trigger.origin or trigger.thread_for(key))
        await thread.announce(wording.pause_notice(trigger, why), key=key)
        return rules.paused(standing, why)
