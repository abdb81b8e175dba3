"""Bounds how many runs work at once, and shares those slots fairly among the people who want them."""

import asyncio
from collections import Counter, deque


class Slots:
    """A free slot goes to whoever holds fewest; among equals, to whoever has gone longest without one."""

    def __init__(self, size: int) -> None:
        self._free = size
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # by person, in the order of their turns

    @property
    def is_full(self) -> bool:
        return not self._free

    def holds_too_many(self, person: str) -> bool:
        """Whether someone who waits would still hold fewer after being given one of this person's."""
        return any(self._held[other] + 1 < self._held[person] for other in self._waiting)

    async def take(self, person: str, *, first: bool = False) -> None:
        """`first` goes ahead of the same person's other runs."""
        if self._free:
            self._free -= 1
            self._held[person] += 1
            return
        turn = asyncio.get_running_loop().create_future()
        queue = self._waiting.setdefault(person, deque())
        queue.insert(0 if first else len(queue), turn)
        try:
            await asyncio.shield(turn)
        except asyncio.CancelledError:
            if turn.done():
                self.give_back(person)
            else:
                self._leave_queue(person, turn)
            raise

    def give_back(self, person: str) -> None:
        self._held -= Counter([person])
        self._send_to_the_back(person)
        if not self._waiting:
            self._free += 1
            return
        chosen = min(self._waiting, key=lambda waiter: self._held[waiter])
        turn = self._waiting[chosen][0]
        self._leave_queue(chosen, turn)
        self._send_to_the_back(chosen)
        self._held[chosen] += 1
        turn.set_result(None)

    def _leave_queue(self, person: str, turn: asyncio.Future[None]) -> None:
        self._waiting[person].remove(turn)
        if not self._waiting[person]:
            del self._waiting[person]

    def _send_to_the_back(self, person: str) -> None:
        if person in self._waiting:
            self._waiting[person] = self._waiting.pop(person)


class Slot:
    """One run's claim on a slot, which its workers share."""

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
