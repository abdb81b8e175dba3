"""Named byte strings, in pieces, so that no statement is long. A reader sees one whole or not at all."""

import asyncio
import hashlib
import uuid
from collections.abc import Awaitable, Callable, Collection
from typing import Any

from bot.store.journal import ValueLost
from bot.store.postgres.fencing import Epochs, Fence
from bot.store.shelves import check_item

PIECE_BYTES = 2**20
_SECONDS = 20
_HASHED_INLINE = 2**18  # bytes
_PUT = "SELECT put_piece($1, $2, $3, $4, $5, $6, $7, $8)"
_FIRST_PIECE = """SELECT id, size, digest, data FROM blobs LEFT JOIN pieces ON blob = id AND number = 0
                  WHERE owner = $1 AND name = $2"""
_PIECE = "SELECT data FROM pieces WHERE blob = $1 AND number = $2"
_ON_SHELF = "/"  # begins a scope's owner, as no thread's key does


class Blobs:
    """Each has an owner: a thread's key, or a scope of the shelf."""

    def __init__(self, query: Callable[..., Awaitable[list[Any]]], change: Callable[..., Awaitable[Any]]) -> None:
        self.query = query
        self.change = change

    async def put(
        self, fence: Fence, owner: str, name: str, data: bytes, digest: str = "", *, replaces: bool = True
    ) -> bool:
        """False if another has that name, and is not to be replaced."""
        blob = (uuid.uuid4(), owner, len(data), digest or await digest_of(data), replaces)
        starts = range(0, len(data) or 1, PIECE_BYTES)
        for number, start in enumerate(starts):
            piece = (number, data[start : start + PIECE_BYTES], name if start == starts[-1] else None)
            if not await self.change(fence, _PUT, *blob, *piece, seconds=_SECONDS):
                return False
        return True

    async def get(self, owner: str, name: str) -> bytes | None:
        """Raises `ValueLost` for one that is damaged."""
        damaged = None
        while found := await self.query(_FIRST_PIECE, owner, name, seconds=_SECONDS):
            [(id, size, digest, first)] = found
            if id == damaged:
                raise ValueLost("A stored value is damaged. Restore the database from a backup.")
            pieces = [first or b""]
            for number in range(1, -(-size // PIECE_BYTES)):
                pieces += [piece for (piece,) in await self.query(_PIECE, id, number, seconds=_SECONDS)]
            data = b"".join(pieces)
            if await digest_of(data) == digest:
                return data
            damaged = id  # unless it was replaced or removed between two pieces
        return None


async def digest_of(data: bytes) -> str:
    hashed = hashlib.sha256(data) if len(data) < _HASHED_INLINE else await asyncio.to_thread(hashlib.sha256, data)
    return hashed.hexdigest()


class PostgresShelf:
    def __init__(self, blobs: Blobs, epochs: Epochs) -> None:
        self._blobs = blobs
        self._epochs = epochs

    async def put(self, scope: str, name: str, data: bytes) -> None:
        check_item(scope, name, data)
        await self._blobs.put(self._epochs.of_all(), _ON_SHELF + scope, name, data)

    async def add(self, scope: str, name: str, data: bytes) -> bool:
        check_item(scope, name, data)
        return await self._blobs.put(self._epochs.of_all(), _ON_SHELF + scope, name, data, replaces=False)

    async def get(self, scope: str, name: str) -> bytes | None:
        return await self._blobs.get(_ON_SHELF + scope, name)

    async def sizes(self, scope: str) -> dict[str, int]:
        sql = "SELECT name, size FROM blobs WHERE owner = $1 AND name IS NOT NULL"
        return dict(await self._blobs.query(sql, _ON_SHELF + scope))

    async def remove(self, scope: str, names: Collection[str]) -> None:
        """A few at a time, since a takeover waits for the statement that is running."""
        sql = "DELETE FROM blobs WHERE owner = $1 AND name = ANY($2)"
        listed = list(names)
        for start in range(0, len(listed), 16):
            few = listed[start : start + 16]
            await self._blobs.change(self._epochs.of_all(), sql, _ON_SHELF + scope, few, seconds=_SECONDS)

    async def clear(self, scope: str) -> None:
        await self.remove(scope, await self.sizes(scope))

    async def scopes(self, prefix: str) -> list[str]:
        sql = "SELECT DISTINCT owner FROM blobs WHERE starts_with(owner, $1) AND name IS NOT NULL ORDER BY owner"
        return [owner.removeprefix(_ON_SHELF) for (owner,) in await self._blobs.query(sql, _ON_SHELF + prefix)]
