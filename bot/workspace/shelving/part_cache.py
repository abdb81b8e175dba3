"""Projects' parts on the bot's own disk, since every pod of a project asks for the same ones and they never change."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from weakref import WeakValueDictionary

from bot.concurrency import uninterrupted
from bot.workspace.reserve import space_at

MAX_BYTES = 2 * 2**30


class PartCache:
    """It only spares the database, so a disk that is full or fails is no error."""

    def __init__(self, folder: Callable[[], Awaitable[Path]]) -> None:
        self._folder = folder
        self._sizes: dict[Path, int] = {}  # the one used longest ago first
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def get(self, key: str, load: Callable[[], Awaitable[bytes | None]]) -> bytes | None:
        async with self._locks.setdefault(key, asyncio.Lock()):  # pods that start together load it once
            path = await self._folder() / f"cached-{hashlib.sha256(key.encode()).hexdigest()}"
            if path in self._sizes:
                self._sizes[path] = self._sizes.pop(path)
                with suppress(OSError):
                    return await asyncio.to_thread(path.read_bytes)
            data = await load()
            if data is not None:
                await uninterrupted(self._keep(path, data))
            return data

    async def _keep(self, path: Path, data: bytes) -> None:
        self._sizes.pop(path, None)
        dropped = []
        while self._sizes and sum(self._sizes.values()) + len(data) > MAX_BYTES:
            dropped.append(next(iter(self._sizes)))
            del self._sizes[dropped[-1]]
        if await asyncio.to_thread(_write, path, data, dropped):
            self._sizes[path] = len(data)


def _write(path: Path, data: bytes, dropped: list[Path]) -> bool:
    try:
        for old in dropped:
            old.unlink(missing_ok=True)
        if space_at(path.parent).room < MAX_BYTES:  # preparing a project needs the room more
            return False
        path.write_bytes(data)
    except OSError:
        with suppress(OSError):
            path.unlink()
        return False
    return True
