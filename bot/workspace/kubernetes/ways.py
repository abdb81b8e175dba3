"""What a pod may reach. The bot grants each way by name, so a pod can ask for no more than it has been given."""

import asyncio
import socket
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from bot.concurrency import Tasks
from bot.workspace.base import WorkspaceError
from bot.workspace.gateway import Gateway
from bot.workspace.kubernetes.contract import Door
from bot.workspace.kubernetes.link import Handler, Link
from bot.workspace.proxy import Proxy, Reach

_CHUNK_BYTES = 2**18


@dataclass(slots=True)
class Grant:
    allowed: Callable[[], tuple[str, ...]]
    reach: Reach
    gateway: Gateway | None
    refused: list[str] = field(default_factory=list)
    proxy: Proxy | None = None  # once a door is open
    connections: set[asyncio.Task[object]] = field(default_factory=set)

    def cut(self) -> None:
        for connection in self.connections:
            connection.cancel()


class Ways:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._grants: dict[str, Grant] = {}

    @property
    def handlers(self) -> dict[str, Handler]:
        return {"open_door": self._open_door, "connect": self._connect, "outwait": self._outwait}

    def grant(self, name: str, grant: Grant) -> None:
        """In place of any other of that name."""
        if name in self._grants:
            self._grants[name].cut()
        self._grants[name] = grant

    @contextmanager
    def granting(self, name: str, grant: Grant) -> Iterator[None]:
        self.grant(name, grant)
        try:
            yield
        finally:
            self._grants.pop(name).cut()
            self._link.tell("close_door", name)

    def _granted(self, name: str) -> Grant:
        if name not in self._grants:
            raise WorkspaceError("That way out is closed.")
        return self._grants[name]

    async def _open_door(self, name: str, port: int) -> list[Door]:
        """One, or none if the way leads nowhere."""
        grant = self._granted(name)
        grant.cut()
        gateway = grant.gateway
        allowed = grant.allowed()
        if not (allowed or gateway or grant.reach is not Reach.LISTED):
            grant.proxy = None
            return []
        proxy = grant.proxy = Proxy(allowed, grant.reach, gateway)
        proxy.refused = grant.refused
        proxy.listen_elsewhere(port)
        variables = {**proxy.variables, **(gateway.variables if gateway else {})}
        return [Door(variables, tuple(proxy.loopback_ports), await gateway.trusted() if gateway else b"")]

    async def _connect(self, name: str, port: int, stream: int) -> None:
        grant = self._granted(name)
        this = asyncio.current_task()
        if grant.proxy is None or this is None:
            return
        grant.connections.add(this)
        own, proxys = socket.socketpair()
        tasks = Tasks()
        try:
            reader, writer = await asyncio.open_connection(sock=own, limit=_CHUNK_BYTES)
            with closing(writer):
                tasks.spawn(grant.proxy.serve_from_elsewhere(proxys, port))
                tasks.spawn(pull(self._link, stream, writer))
                await push(self._link, reader, stream)
        finally:
            grant.connections.discard(this)
            await tasks.close()
            proxys.close()

    async def _outwait(self, name: str, seconds: float) -> str:
        gateway = self._granted(name).gateway
        return await gateway.outwait(seconds) if gateway else await asyncio.sleep(seconds, "")


async def pull(link: Link, stream: int, writer: asyncio.StreamWriter) -> None:
    """All that one of the keeper's streams gives, and then its end, however that comes."""
    with suppress(OSError):
        with suppress(WorkspaceError):
            while chunk := await link.ask("pull", bytes, stream):
                writer.write(chunk)
                await writer.drain()
        writer.write_eof()


async def push(link: Link, reader: asyncio.StreamReader, stream: int) -> None:
    with suppress(WorkspaceError, OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            await link.ask("push", object, stream, chunk)
        await link.ask("push", object, stream, b"")
