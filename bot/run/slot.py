"""One run's claim on a slot, which its workers share."""

import asyncio

from bot.slots import Slots


class Slot:
    def __init__(self, slots: Slots, person: str) -> None:
        self.is_held = False
        self._slots = slots
        self._person = person
        self._has_worked = False
        self._taking = asyncio.Lock()

    @property
    def must_wait(self) -> bool:
        return not self.is_held and self._slots.is_full

    @property
    def is_owed_to_another(self) -> bool:
        return self.is_held and self._slots.holds_too_many(self._person)

    async def take(self) -> None:
        async with self._taking:
            if not self.is_held:
                await self._slots.take(self._person, first=self._has_worked)
                self.is_held = True
                self._has_worked = True

    def give_back(self) -> None:
        if self.is_held:
            self.is_held = False
            self._slots.give_back(self._person)
