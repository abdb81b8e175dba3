"""A sandbox's way out: a proxy that reaches services and allowed hosts, and names the hosts that it refuses."""

import asyncio
import base64
import re
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path
from typing import cast
from urllib.parse import urlsplit

from bot.concurrency import Tasks, uninterrupted
from bot.workspace import open_network
from bot.workspace.base import WorkspaceError
from bot.workspace.gateway import Gateway
from bot.workspace.handover import Handover
from bot.workspace.hosts import WEB_PORTS, address_allowed, host_allowed, is_hosts_own, split_host

PORT = 3128
MAX_CONNECTIONS = 128
MAX_REFUSALS = 20
CONNECT_TIMEOUT = 30
FIRST_UNPRIVILEGED_PORT = 1024
_LOOPBACK_NAMES = "localhost,127.0.0.1,::1"
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:", b"host:")
Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]


class Reach(Enum):
    LISTED = auto()
    ALL_BUT_THE_HOST = auto()  # an approved command's
    ALL = auto()  # for a process that has the host's network anyway


@dataclass(frozen=True, slots=True)
class _Destination:
    host: str
    port: int
    first_to_server: bytes = b""
    first_to_client: bytes = b""
    head: bytes = b""  # as a plain request was received


class Proxy:
    def __init__(self, allowed: Sequence[str], reach: Reach, gateway: Gateway | None) -> None:
        self.refused: list[str] = []
        self.variables: dict[str, str] = {}  # that lead programs here, once it is serving
        self.network_fault = ""  # why an approved command has only this proxy
        self._allowed = allowed
        self._reach = reach
        self._gateway = gateway
        self._login = b""
        self._tasks = Tasks()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    @property
    def loopback_ports(self) -> list[int]:
        """On which it answers inside a sandbox, besides its own."""
        ports = {*_loopback_ports(self._allowed), *(self._gateway.loopback_ports if self._gateway else ())}
        return sorted(port for port in ports - {PORT} if port >= FIRST_UNPRIVILEGED_PORT)

    @asynccontextmanager
    async def serving_inside(self, folder: Path) -> AsyncIterator[Handover]:
        """For one command with a network of its own, whose command line the handover must wrap."""
        handover = Handover([PORT, *self.loopback_ports])
        self.variables = _variables(f"http://127.0.0.1:{PORT}", direct=_LOOPBACK_NAMES)
        with ExitStack() as stack:
            self._tasks.spawn(self._take_over(handover, stack.enter_context(handover.listening(folder)), stack))
            try:
                yield handover
            finally:
                await uninterrupted(self._tasks.close())

    @asynccontextmanager
    async def serving_on_host(self) -> AsyncIterator[None]:
        """Every user of the host can connect there, so it takes a password."""
        with socket.create_server(("127.0.0.1", 0), backlog=MAX_CONNECTIONS) as listener:
            self._require_password(listener.getsockname()[1], direct="")
            self._tasks.spawn(self._accept(listener, PORT))
            try:
                yield
            finally:
                await uninterrupted(self._tasks.close())

    def listen_elsewhere(self, port: int) -> None:
        """In a pod, whose containers share a loopback. Its keeper listens on `port`, and passes connections on."""
        self._require_password(port, direct=_LOOPBACK_NAMES)

    async def serve_from_elsewhere(self, client: socket.socket, port: int) -> None:
        """`port` is `PORT`, or one of `loopback_ports`."""
        async with self._slots:
            await self._serve(client, port if port in self.loopback_ports else PORT)

    def _require_password(self, port: int, *, direct: str) -> None:
        login = f"steerbot:{secrets.token_hex(16)}"
        self._login = base64.b64encode(login.encode())
        self.variables = _variables(f"http://{login}@127.0.0.1:{port}", direct=direct)

    async def _take_over(self, handover: Handover, door: socket.socket, stack: ExitStack) -> None:
        handed = await handover.receive(door, stack)
        if handed is None:
            return
        for port, listener in handed.listeners.items():
            self._tasks.spawn(self._accept(listener, port))
        async with AsyncExitStack() as network:
            with handed.script:
                if self._reach is not Reach.ALL_BUT_THE_HOST:
                    return
                try:
                    await network.enter_async_context(open_network.linked(handed.network))
                except WorkspaceError as error:
                    self.network_fault = str(error)
            await asyncio.Event().wait()

    async def _accept(self, listener: socket.socket, port: int) -> None:
        listener.setblocking(False)
        while True:
            await self._slots.acquire()
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
            self._tasks.spawn(self._serve(client, port)).add_done_callback(lambda _: self._slots.release())

    async def _serve(self, client: socket.socket, port: int) -> None:
        reader, writer = await _streams_of(client)
        with closing(writer), suppress(OSError):
            try:
                destination = await self._destination(reader, port)
            except (ValueError, EOFError, asyncio.LimitOverrunError):
                writer.write(_response("400 Bad Request", "This is an HTTP proxy."))
                return
            if destination is None:
                challenge = 'Proxy-Authenticate: Basic realm="steerbot"\r\n'
                writer.write(_response("407 Proxy Authentication Required", "It needs its password.", challenge))
            elif self._gateway and self._gateway.serves(destination.host, destination.port):
                cast(asyncio.Transport, writer.transport).pause_reading()
                writer.write(destination.first_to_client)
                await self._gateway.serve(reader, writer, destination.host, destination.port, destination.head)
            else:
                await self._relay(reader, writer, destination)

    async def _destination(self, reader: asyncio.StreamReader, port: int) -> _Destination | None:
        """None for a client that lacks the password."""
        if port != PORT:
            return _Destination("127.0.0.1", port)
        async with asyncio.timeout(CONNECT_TIMEOUT):
            head = await reader.readuntil(b"\r\n\r\n")
        given = re.search(rb"(?im)^proxy-authorization: *basic +(\S+)", head)
        if self._login and not (given and secrets.compare_digest(given[1], self._login)):
            return None
        return _parse_request(head)

    async def _relay(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, to: _Destination) -> None:
        try:
            async with asyncio.timeout(CONNECT_TIMEOUT):
                server = await self._connect(to.host, to.port)
        except OSError as error:
            writer.write(_response("502 Bad Gateway", f"Cannot reach {to.host}: {error!r}"))
            return
        if server is None:
            self._refuse(to.host, to.port, writer)
            return
        server_reader, server_writer = server
        with closing(server_writer):
            server_writer.write(to.first_to_server)
            writer.write(to.first_to_client)
            await asyncio.gather(_pump(reader, server_writer), _pump(server_reader, writer))

    def _refuse(self, host: str, port: int, writer: asyncio.StreamWriter) -> None:
        name = f"[{host}]" if ":" in host else host
        if port not in WEB_PORTS:
            name += f":{port}"
        if name not in self.refused and len(self.refused) < MAX_REFUSALS:
            self.refused.append(name)
        writer.write(_response("403 Forbidden", f"The sandbox may not reach {name}."))

    async def _connect(self, host: str, port: int) -> Streams | None:
        """None if refused. A name that is not allowed is not even looked up, since a look-up can carry data out."""
        names = (host, "localhost") if host == "127.0.0.1" else (host,)
        if self._reach is Reach.LISTED and not any(host_allowed(name, port, self._allowed) for name in names):
            return None
        failure = None
        for address in await look_up(host, port):
            if self._may_dial(address, port):
                try:
                    return await asyncio.open_connection(address, port)
                except OSError as error:
                    failure = error
        if failure:
            raise failure
        return None

    def _may_dial(self, address: str, port: int) -> bool:
        is_open = self._reach is Reach.ALL or (self._reach is Reach.ALL_BUT_THE_HOST and not is_hosts_own(address))
        return is_open or address_allowed(address, port, self._allowed)


def _variables(url: str, *, direct: str) -> dict[str, str]:
    """`direct` is for servers that the command starts itself."""
    return {
        **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), url),
        **dict.fromkeys(("no_proxy", "NO_PROXY"), direct),
        "NODE_USE_ENV_PROXY": "1",
    }


async def _streams_of(client: socket.socket) -> Streams:
    """As a server has them, which decides the side that they take if TLS begins."""
    reader = asyncio.StreamReader()
    writers: list[asyncio.StreamWriter] = []
    protocol = asyncio.StreamReaderProtocol(reader, lambda _, writer: writers.append(writer))
    await asyncio.get_running_loop().connect_accepted_socket(lambda: protocol, client)
    return reader, writers.pop()


def _loopback_ports(allowed: Sequence[str]) -> list[int]:
    """Programs skip the proxy for loopback, so a listed loopback port is answered at that same port inside."""
    return [port for host, port in map(split_host, allowed) if port and host in ("localhost", "127.0.0.1")]


async def look_up(host: str, port: int) -> list[str]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return [str(socket_address[0]) for *_, socket_address in answers]


def _parse_request(head: bytes) -> _Destination:
    request_line, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = request_line.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    host = url.hostname or ""
    if url.scheme not in ("", "http") or not re.fullmatch(r"[\w.:-]{1,253}", host):
        raise ValueError(target)
    if method == "CONNECT":
        return _Destination(host, url.port or 443, first_to_client=b"HTTP/1.1 200 Connection established\r\n\r\n")
    path = url.path or "/"
    if url.query:
        path += f"?{url.query}"
    authority = url.netloc.rpartition("@")[2]
    lines = [
        f"{method} {path} {version}".encode(),
        f"Host: {authority}".encode(),
        b"Connection: close",
        *(header for header in headers if not header.lower().startswith(_HOP_HEADERS)),
    ]
    return _Destination(host, url.port or 80, first_to_server=b"\r\n".join(lines) + b"\r\n\r\n", head=head)


def _response(status: str, text: str, headers: str = "") -> bytes:
    return f"HTTP/1.1 {status}\r\n{headers}Connection: close\r\n\r\n{text}\n".encode()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
