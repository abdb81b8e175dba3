"""Listens on the pod's loopback for the bot's proxy, and passes each connection to the bot, which decides.

All containers of a pod share that loopback, so the proxy asks for a password that only one process is given.
"""

import asyncio
import socket
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import partial

from bot.workspace.base import WorkspaceError
from bot.workspace.kubernetes.contract import Door
from bot.workspace.kubernetes.keeper.streams import CHUNK_BYTES, Streams
from bot.workspace.kubernetes.link import Link
from bot.workspace.proxy import MAX_CONNECTIONS, PORT

_LOOPBACK = "127.0.0.1"


@dataclass(frozen=True, slots=True)
class _Open:
    door: Door
    server: asyncio.Server


class Doors:
    def __init__(self, link: Link, streams: Streams) -> None:
        self._link = link
        self._streams = streams
        self._open: dict[str, _Open] = {}  # by the name of their way, in the order of opening
        self._direct: dict[int, asyncio.Server] = {}  # by port
        self._opening = asyncio.Lock()
        self._slots = asyncio.Semaphore(4 * MAX_CONNECTIONS)

    async def open(self, way: str) -> Door | None:
        """None if the way leads nowhere."""
        async with self._opening:
            if way not in self._open:
                server = await self._listen(socket.create_server((_LOOPBACK, 0)), way, PORT)
                try:
                    given = await self._link.ask("open_door", list[Door], way, server.sockets[0].getsockname()[1])
                    if not given:
                        return None
                    self._open[way] = _Open(given[0], server)
                finally:
                    if way not in self._open:
                        server.close()
            door = self._open[way].door
            for port in set(door.ports) - self._direct.keys():
                with suppress(OSError):  # a command's own server has it
                    self._direct[port] = await self._listen(socket.create_server((_LOOPBACK, port)), None, port)
            return door

    async def close(self, way: str) -> None:
        if way in self._open:
            self._open.pop(way).server.close()
        wanted = {port for each in self._open.values() for port in each.door.ports}
        for port in self._direct.keys() - wanted:
            self._direct.pop(port).close()

    async def close_all(self) -> None:
        for way in list(self._open):
            await self.close(way)

    async def _listen(self, listener: socket.socket, way: str | None, port: int) -> asyncio.Server:
        return await asyncio.start_server(partial(self._pass_on, way, port), sock=listener, limit=CHUNK_BYTES)

    async def _pass_on(
        self, way: str | None, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """A port without a `way` is the latest door's. No ordinary command runs while another door has it."""
        latest = (name for name, each in reversed(self._open.items()) if port in each.door.ports)
        with closing(writer), suppress(WorkspaceError), self._streams.offering(reader, writer) as number:
            async with self._slots:
                await self._link.ask("connect", object, way or next(latest, ""), port, number)
