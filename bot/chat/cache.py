"""Keeps a long-running bot's memory bounded."""

from typing import TypeVar

K = TypeVar("K")
V = TypeVar("V")

_MAX_ENTRIES = 2000


class Cache(dict[K, V]):
    """A dictionary that forgets its oldest entries."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > _MAX_ENTRIES:
            oldest = next(iter(self))
            del self[oldest]
