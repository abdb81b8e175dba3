"""The only way out of a sandbox whose network is closed: a proxy that reaches allowed hosts and names the others.

A short script opens listening sockets inside the sandbox and hands them to the bot, which serves them from outside.
So nothing stays running in there, and the sandbox's network needs no route.
"""

import asyncio
import os
import re
import secrets
import socket
from collections.abc import AsyncIterator, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from urllib.parse import urlsplit

from bot.concurrency import uninterrupted
from bot.workspace.hosts import WEB_PORTS, address_allowed, host_allowed, split_host
from bot.workspace.process import readable

PORT = 3128
DOOR = "/run/steerbot"
MAX_CONNECTIONS = 128
MAX_REFUSALS = 20
CONNECT_TIMEOUT = 30
ENV = {
    **dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), f"http://127.0.0.1:{PORT}"),
    **dict.fromkeys(("no_proxy", "NO_PROXY"), "localhost,127.0.0.1,::1"),  # for servers that the command starts
    "NODE_USE_ENV_PROXY": "1",
}
_HAND_OVER = """
import _socket as s, sys
door = s.socket(s.AF_UNIX); door.connect(sys.argv[1])
ears = [s.socket() for _ in sys.argv[2:]]
for ear, port in zip(ears, sys.argv[2:]):
    ear.setsockopt(s.SOL_SOCKET, s.SO_REUSEADDR, 1); ear.bind(("127.0.0.1", int(port))); ear.listen(128)
door.sendmsg([b"."], [(s.SOL_SOCKET, s.SCM_RIGHTS, b"".join(e.fileno().to_bytes(4, sys.byteorder) for e in ears))])
"""
_HOP_HEADERS = (b"proxy-", b"connection:", b"keep-alive:", b"host:")


class Proxy:
    def __init__(self, allowed: Sequence[str]) -> None:
        self.refused: list[str] = []
        self._allowed = allowed
        self._door = secrets.token_hex(16)
        # Programs skip the proxy for loopback, so a listed loopback port is answered at that same port inside.
        local = {port for host, port in map(split_host, allowed) if port and host in ("localhost", "127.0.0.1")}
        self._ports = [PORT, *sorted(port for port in local if port != PORT and port >= 1024)]
        self._tasks: set[asyncio.Task[None]] = set()
        self._slots = asyncio.Semaphore(MAX_CONNECTIONS)

    def wrap(self, python: str, argv: Sequence[str]) -> list[str]:
        script = (
            f'"$0" -I -S -c "$1" {DOOR}/{self._door} {" ".join(map(str, self._ports))} </dev/null; shift; exec "$@"'
        )
        return ["/bin/sh", "-c", script, python, _HAND_OVER, *argv]

    @asynccontextmanager
    async def serving(self, doors: Path) -> AsyncIterator[None]:
        """Serve one job, which must see the folder `doors` at `DOOR`."""
        with ExitStack() as stack:
            door, folder = stack.enter_context(socket.socket(socket.AF_UNIX)), os.open(doors, os.O_PATH)
            stack.callback(os.close, folder)
            door.bind(f"/proc/self/fd/{folder}/{self._door}")  # a socket's path may be only about 100 bytes long
            stack.callback((doors / self._door).unlink, missing_ok=True)
            door.listen(1)
            self._tasks.add(asyncio.create_task(self._receive(door, stack)))
            try:
                yield
            finally:
                for task in self._tasks:
                    task.cancel()
                await uninterrupted(asyncio.gather(*self._tasks, return_exceptions=True))

    async def _receive(self, door: socket.socket, stack: ExitStack) -> None:
        await readable(door.fileno())
        with door, door.accept()[0] as caller:
            await readable(caller.fileno())
            _, descriptors, _, _ = socket.recv_fds(caller, 1, len(self._ports))
        ears = [stack.enter_context(socket.socket(fileno=descriptor)) for descriptor in descriptors]
        self._tasks.update(asyncio.create_task(self._accept(*pair)) for pair in zip(ears, self._ports, strict=True))

    async def _accept(self, ear: socket.socket, port: int) -> None:
        ear.setblocking(False)
        while True:
            await self._slots.acquire()
            client, _ = await asyncio.get_running_loop().sock_accept(ear)
            self._tasks.add(task := asyncio.create_task(self._serve(client, port)))
            task.add_done_callback(self._tasks.discard)
            task.add_done_callback(lambda _: self._slots.release())

    async def _serve(self, client: socket.socket, port: int) -> None:
        reader, writer = await asyncio.open_connection(sock=client)
        with closing(writer), suppress(OSError):
            try:
                async with asyncio.timeout(CONNECT_TIMEOUT):
                    host, request, reply = "127.0.0.1", b"", b""
                    if port == PORT:
                        host, port, request, reply = _parse(await reader.readuntil(b"\r\n\r\n"))
                    far = await self._connect(host, port)
            except (ValueError, EOFError, asyncio.LimitOverrunError):
                writer.write(_response("400 Bad Request", "This is an HTTP proxy."))
                return
            except OSError as error:
                writer.write(_response("502 Bad Gateway", f"Cannot reach {host}: {error!r}"))
                return
            if far is None:
                self._refuse(host, port, writer)
                return
            far_reader, far_writer = far
            with closing(far_writer):
                far_writer.write(request)
                writer.write(reply)
                await asyncio.gather(_pump(reader, far_writer), _pump(far_reader, writer))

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
        for *_, (address, *_) in await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM):
            if address_allowed(str(address), port, self._allowed):
                try:
                    return await asyncio.open_connection(str(address), port)
                except OSError as error:
                    failure = error
        if failure:
            raise failure
        return None


def _parse(head: bytes) -> tuple[str, int, bytes, bytes]:
    """The host and port asked for, what to send there first, and what to tell the client first."""
    line, *headers = head.removesuffix(b"\r\n\r\n").split(b"\r\n")
    method, target, version = line.decode("ascii").split(" ")
    url = urlsplit(f"//{target}" if method == "CONNECT" else target)
    if not url.hostname or url.scheme not in ("", "http") or not re.fullmatch(r"[\w.:-]{1,253}", url.hostname):
        raise ValueError(target)
    if method == "CONNECT":
        return url.hostname, url.port or 443, b"", b"HTTP/1.1 200 Connection established\r\n\r\n"
    path = (url.path or "/") + (f"?{url.query}" if url.query else "")
    start = f"{method} {path} {version}\r\nHost: {url.netloc.rpartition('@')[2]}\r\nConnection: close".encode()
    kept = (header for header in headers if not header.lower().startswith(_HOP_HEADERS))
    return url.hostname, url.port or 80, b"\r\n".join((start, *kept, b"", b"")), b""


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
