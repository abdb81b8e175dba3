"""The only way out of a sandbox whose network is closed: a proxy that reaches allowed hosts and names the others.

A short script opens listening sockets inside the sandbox and hands them to the bot, which serves them from outside.
So nothing stays running in there, and the sandbox's network needs no route.
"""

import asyncio
import os
import re
import secrets
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from bot.concurrency import uninterrupted
from bot.workspace.hosts import WEB_PORTS, address_allowed, host_allowed, split_host
from bot.workspace.process import readable

PORT = 3128
SOCKETS = "/run/steerbot"  # where a command finds the Unix socket for handing over its listeners
MAX_CONNECTIONS = 128
MAX_REFUSALS = 20
CONNECT_TIMEOUT = 30
FIRST_UNPRIVILEGED_PORT = 1024
ENV = {
    **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PORT}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"),  # for servers that the command starts
    "NODE_USE_ENV_PROXY": "1",
}
_HAND_OVER = """
import socket, sys
bot = socket.socket(socket.AF_UNIX)
bot.connect(sys.argv[1])
listeners = []
for port in sys.argv[2:]:
    listener = socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(("127.0.0.1", int(port)))
    listener.listen(128)
    listeners.append(listener)
descriptors = b"".join(listener.fileno().to_bytes(4, sys.byteorder) for listener in listeners)
bot.sendmsg([b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, descriptors)])
"""
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:", b"host:")


def is_available() -> bool:
    """Elsewhere containers run in a virtual machine, from which no socket can be handed over."""
    return sys.platform == "linux"


@dataclass(frozen=True, slots=True)
class _Destination:
    host: str
    port: int
    first_to_server: bytes = b""
    first_to_client: bytes = b""


class Proxy:
    def __init__(self, allowed: Sequence[str]) -> None:
        self.refused: list[str] = []
        self._allowed = allowed
        self._socket_name = secrets.token_hex(16)
        self._ports = [PORT, *_loopback_ports(allowed)]
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    def wrap(self, python: str, argv: Sequence[str]) -> list[str]:
        """A command line that hands over the listeners, then runs `argv`."""
        ports = " ".join(map(str, self._ports))
        script = f'"$0" -I -S -c "$1" {SOCKETS}/{self._socket_name} {ports} </dev/null; shift; exec "$@"'
        return ["/bin/sh", "-c", script, python, _HAND_OVER, *argv]

    @asynccontextmanager
    async def serving(self, folder: Path) -> AsyncIterator[None]:
        """Serve one command, which must see `folder` at `SOCKETS`."""
        with ExitStack() as stack:
            handover = stack.enter_context(socket.socket(socket.AF_UNIX))
            descriptor = os.open(folder, os.O_PATH)
            stack.callback(os.close, descriptor)
            # Through the descriptor, since a socket's path may be only about 100 bytes long.
            handover.bind(f"/proc/self/fd/{descriptor}/{self._socket_name}")
            stack.callback((folder / self._socket_name).unlink, missing_ok=True)
            handover.listen(1)
            self._tasks.add(asyncio.create_task(self._receive_listeners(handover, stack)))
            try:
                yield
            finally:
                for task in self._tasks:
                    task.cancel()
                await uninterrupted(asyncio.gather(*self._tasks, return_exceptions=True))

    async def _receive_listeners(self, handover: socket.socket, stack: ExitStack) -> None:
        await readable(handover.fileno())
        with handover, handover.accept()[0] as script:
            await readable(script.fileno())
            _, descriptors, _, _ = socket.recv_fds(script, bufsize=1, maxfds=len(self._ports))
        listeners = [stack.enter_context(socket.socket(fileno=descriptor)) for descriptor in descriptors]
        for listener, port in zip(listeners, self._ports, strict=True):
            self._tasks.add(asyncio.create_task(self._accept(listener, port)))

    async def _accept(self, listener: socket.socket, port: int) -> None:
        listener.setblocking(False)
        while True:
            await self._slots.acquire()
            client, _ = await asyncio.get_running_loop().sock_accept(listener)
            task = asyncio.create_task(self._serve(client, port))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._slots.release())

    async def _serve(self, client: socket.socket, port: int) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        with closing(writer), suppress(OSError):
            destination = _Destination("127.0.0.1", port)
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    if port == PORT:
                        destination = _parse_request(await reader.readuntil(b"\r\n\r\n"))
                    server = await self._connect(destination.host, destination.port)
            except (ValueError, EOFError, asyncio.LimitOverrunError):
                writer.write(_response("400 Bad Request", "This is an HTTP proxy."))
                return
            except OSError as error:
                writer.write(_response("502 Bad Gateway", f"Cannot reach {destination.host}: {error!r}"))
                return
            if server is None:
                self._refuse(destination.host, destination.port, writer)
                return
            server_reader, server_writer = server
            with closing(server_writer):
                server_writer.write(destination.first_to_server)
                writer.write(destination.first_to_client)
                await asyncio.gather(_pump(reader, server_writer), _pump(server_reader, writer))

    def _refuse(self, host: str, port: int, writer: asyncio.StreamWriter) -> None:
        name = f"[{host}]" if ":" in host else host
        if port not in WEB_PORTS:
            name += f":{port}"
        if name not in self.refused and len(self.refused) < MAX_REFUSALS:
            self.refused.append(name)
        writer.write(_response("403 Forbidden", f"The sandbox may not reach {name}."))

    async def _connect(self, host: str, port: int) -> tuple[asyncio.StreamReader, asyncio.StreamWriter] | None:
        """None if refused. A name that is not allowed is not even looked up, since a look-up can carry data out."""
        names = (host, "localhost") if host == "127.0.0.1" else (host,)
        if not any(host_allowed(name, port, self._allowed) for name in names):
            return None
        failure = None
        for address in await _look_up(host, port):
            if address_allowed(address, port, self._allowed):
                try:
                    return await asyncio.open_connection(address, port)
                except OSError as error:
                    failure = error
        if failure:
            raise failure
        return None


def _loopback_ports(allowed: Sequence[str]) -> list[int]:
    """Programs skip the proxy for loopback, so a listed loopback port is answered at that same port inside."""
    listed = {port for host, port in map(split_host, allowed) if port and host in ("localhost", "127.0.0.1")}
    return sorted(port for port in listed if port != PORT and port >= FIRST_UNPRIVILEGED_PORT)


async def _look_up(host: str, port: int) -> list[str]:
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
    return _Destination(host, url.port or 80, first_to_server=b"\r\n".join(lines) + b"\r\n\r\n")


def _response(status: str, text: str) -> bytes:
    return f"HTTP/1.1 {status}\r\nConnection: close\r\n\r\n{text}\n".encode()


async def _pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    try:
        while chunk := await reader.read(2**16):
            writer.write(chunk)
            await writer.drain()
        writer.write_eof()
    except OSError:
        writer.close()
