"""A lasting place for bytes that belong to no event, such as the files of a thread that has no pod."""

from collections.abc import Collection
from typing import Protocol

MAX_ITEM_BYTES = 8 * 2**20


class Shelf(Protocol):
    """Items have a name within a scope. Nothing is masked. Each call raises `StoreError` if the store fails."""

    async def put(self, scope: str, name: str, data: bytes) -> None:
        """Whole or not at all, and flushed. It replaces an item of that name."""

    async def add(self, scope: str, name: str, data: bytes) -> bool:
        """As `put`, unless an item has that name. Of several processes that try at once, exactly one gets True."""

    async def get(self, scope: str, name: str) -> bytes | None: ...

    async def sizes(self, scope: str) -> dict[str, int]:
        """Of all its items, by name."""

    async def remove(self, scope: str, names: Collection[str]) -> None: ...

    async def clear(self, scope: str) -> None: ...

    async def scopes(self, prefix: str) -> list[str]:
        """Those that have an item."""
