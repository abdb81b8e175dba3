"""Bounds how much of one thing is in use at once, and shares it fairly among the people who want it."""

import asyncio
from collections import Counter, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from math import inf


class Slots:
    """A free slot goes to whoever holds fewest; among equals, to whoever has gone longest without one."""

    def __init__(self, size: float = inf) -> None:
        self.size = size
        self.taken = 0
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, deque[asyncio.Future[None]]] = {}  # by person, in the order of their turns

    @property
    def is_full(self) -> bool:
        return self.taken + 1 > self.size

    def holds_too_many(self, person: str) -> bool:
        """Whether someone who waits would still hold fewer after being given one of this person's."""
        return any(self._held[other] + 1 < self._held[person] for other in self._waiting)

    def resize(self, size: float) -> None:
        """Nobody loses a slot that they hold."""
        self.size = size
        while self._waiting and not self.is_full:
            self._hand_out()

    @asynccontextmanager
    async def held_by(self, person: str, *, first: bool = False) -> AsyncIterator[None]:
        await self.take(person, first=first)
        try:
            yield
        finally:
            self.give_back(person)

    async def take(self, person: str, *, first: bool = False) -> None:
        """`first` goes ahead of what else the same person waits for."""
        if not self.is_full:
            self.taken += 1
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
        self.taken -= 1
        self._held[person] -= 1
        if not self._held[person]:
            del self._held[person]
        self._send_to_the_back(person)
        self.resize(self.size)

    def _hand_out(self) -> None:
        chosen = min(self._waiting, key=lambda waiter: self._held[waiter])
        turn = self._waiting[chosen][0]
        self._leave_queue(chosen, turn)
        self._send_to_the_back(chosen)
        self.taken += 1
        self._held[chosen] += 1
        turn.set_result(None)

    def _leave_queue(self, person: str, turn: asyncio.Future[None]) -> None:
        self._waiting[person].remove(turn)
        if not self._waiting[person]:
            del self._waiting[person]

    def _send_to_the_back(self, person: str) -> None:
        if person in self._waiting:
            self._waiting[person] = self._waiting.pop(person)
