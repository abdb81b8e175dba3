"""One platform's triggers and their standings, in memory and in the journal."""

import asyncio
from collections.abc import Mapping
from functools import cache, partial
from weakref import WeakValueDictionary

from pydantic import TypeAdapter

from bot.core.tenure import Tenure
from bot.store.appending import for_certain
from bot.store.journal import Journal
from bot.triggers.trigger import Standing, Trigger


@cache
def _codec() -> TypeAdapter[Standing]:
    return TypeAdapter(Standing)


class Book:
    """Whoever changes a standing holds that trigger's `lock`. Memory changes only once the journal has."""

    def __init__(self, journal: Journal, tenure: Tenure) -> None:
        self.configured: dict[str, Trigger] = {}
        self.standings: dict[str, Standing] = {}
        self._journal = journal
        self._tenure = tenure
        self._scope = f"triggers {tenure.platform}"
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def load(self) -> None:
        if stored := await self._journal.entries(self._scope):
            self.standings = await asyncio.to_thread(_decoded, stored)

    def lock(self, name: str) -> asyncio.Lock:
        return self._locks.setdefault(name, asyncio.Lock())

    def trigger(self, name: str) -> Trigger | None:
        standing = self.standings.get(name)
        return self.configured.get(name) or (standing.schedule if standing else None)

    def in_channel(self, channel: str) -> list[tuple[Trigger, Standing]]:
        known = ((self.trigger(name), standing) for name, standing in self.standings.items())
        return [(trigger, standing) for trigger, standing in known if trigger and trigger.channel == channel]

    async def save(
        self, name: str, standing: Standing, *, durable: bool = False, beside: Mapping[tuple[str, str], str] = {}
    ) -> None:
        """The entries `beside` it are stored with it or not at all."""
        if standing != self.standings.get(name) or beside:
            value = _codec().dump_json(standing, exclude_defaults=True).decode()
            entries = {(self._scope, name): value, **beside}
            await for_certain(partial(self._journal.put_entries, entries, durable=durable), self._tenure)
            self.standings[name] = standing

    async def remove(self, name: str) -> None:
        await for_certain(partial(self._journal.remove_entry, self._scope, name), self._tenure)
        self.standings.pop(name, None)


def _decoded(stored: Mapping[str, str]) -> dict[str, Standing]:
    return {name: _codec().validate_json(value) for name, value in stored.items()}
