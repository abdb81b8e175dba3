"""The threads that are in memory. One that nothing is working on, and that was not used lately, costs none."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Generic, TypeVar
from weakref import WeakValueDictionary

from bot.core.inputs import ThreadRef

T = TypeVar("T")
_KEPT_WARM = 64


class ThreadCache(Generic[T]):
    def __init__(self, make: Callable[[ThreadRef], T]) -> None:
        self._make = make
        self._in_use: WeakValueDictionary[str, T] = WeakValueDictionary()
        self._warm: OrderedDict[str, T] = OrderedDict()

    def peek(self, ref: ThreadRef) -> T | None:
        return self._in_use.get(ref.key)

    def in_memory(self) -> list[T]:
        return list(self._in_use.values())

    def get(self, ref: ThreadRef) -> T:
        thread = self.peek(ref) or self._make(ref)
        self._in_use[ref.key] = thread
        self._warm[ref.key] = thread
        self._warm.move_to_end(ref.key)
        if len(self._warm) > _KEPT_WARM:
            self._warm.popitem(last=False)
        return thread
