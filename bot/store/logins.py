"""Logins to remote MCP servers, where several machines share them."""

from typing import Protocol


class Logins(Protocol):
    """Each call raises `StoreError` if the store fails."""

    async def get(self, key: str) -> str | None: ...

    async def swap(self, key: str, expected: str | None, value: str | None, expires_at: float) -> bool:
        """Stores `value` if `get` would return `expected`, in one step. None stands for no value."""
