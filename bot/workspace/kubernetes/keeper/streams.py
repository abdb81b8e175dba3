"""The keeper's ends of connections and pipes, which the bot reads and writes by number, at its own pace."""

import asyncio
import itertools
from collections.abc import Iterator
from contextlib import contextmanager

from bot.workspace.base import WorkspaceError

CHUNK_BYTES = 2**18


class Streams:
    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._open: dict[int, tuple[asyncio.StreamReader, asyncio.StreamWriter]] = {}

    @contextmanager
    def offering(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> Iterator[int]:
        number = next(self._numbers)
        self._open[number] = reader, writer
        try:
            yield number
        finally:
            del self._open[number]

    async def pull(self, number: int) -> bytes:
        """Nothing, at its end."""
        return await self._open[number][0].read(CHUNK_BYTES) if number in self._open else b""

    async def push(self, number: int, data: bytes) -> None:
        """No data ends it."""
        if number not in self._open:
            raise WorkspaceError("It is closed.")
        writer = self._open[number][1]
        if data:
            writer.write(data)
            await writer.drain()
        else:
            writer.write_eof()
