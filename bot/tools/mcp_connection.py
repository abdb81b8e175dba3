"""One connection to an MCP server, opened and closed by one task. A server's processes end with it, or with the bot."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from importlib import import_module
from typing import TYPE_CHECKING, TextIO

from bot.config.file import McpServer
from bot.core.masking import Mask
from bot.workspace.cuts import MAX_SECRET_BYTES

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

START_TIMEOUT = 120  # a launcher such as npx may have to download the server first
MAX_LOGGED_CHARS = 500

# The SDK starts this in a process group of its own. Closing stdin is not enough after `kill -9`: a hung server never
# notices. So a watcher kills the group once the bot ($PPID) or the server ($$) is gone.
_WATCHED = '(while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -9 0) </dev/null >/dev/null 2>&1 & exec "$@"'


class _StderrTail(asyncio.Protocol):
    """Keeps the end of a server's stderr, which must not reach ours unmasked."""

    _KEPT_BYTES = 8 * MAX_SECRET_BYTES

    def __init__(self) -> None:
        self._data = bytearray()

    def data_received(self, data: bytes) -> None:
        self._data += data
        del self._data[: -self._KEPT_BYTES]

    def text(self, mask: Mask) -> str:
        masked = mask(self._data.decode(errors="replace"))
        if len(self._data) == self._KEPT_BYTES:  # what is kept may begin inside a secret
            masked = masked[MAX_SECRET_BYTES:]
        return masked[-MAX_LOGGED_CHARS:]


class McpConnection:
    def __init__(self, name: str, server: McpServer, mask: Mask) -> None:
        self._name = name
        self._server = server
        self._mask = mask
        self._stderr = _StderrTail()
        self.client: mcp.Client | None = None
        self.tools: list[mcp.types.Tool] = []
        self.failure = "it is still starting"
        self._connected_or_failed = asyncio.Event()
        self.task = asyncio.create_task(self._stay_connected(), name=f"mcp-{name}")

    @property
    def closed(self) -> bool:
        return self.task.done() or self.task.cancelling() > 0

    def close(self) -> None:
        if not self.closed:  # a second cancellation would interrupt the SDK while it stops the server
            self.task.cancel()

    async def wait_for_start(self, seconds: float) -> None:
        """Until it is connected, has failed, or the time is up."""
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._connected_or_failed.wait()

    async def _stay_connected(self) -> None:
        try:
            await asyncio.to_thread(import_module, "mcp")  # a slow import, which would stall the event loop
            async with asyncio.timeout(START_TIMEOUT) as starting, self._open() as client:
                self.tools = await _list_tools(client)
                starting.reschedule(None)
                self.client = client
                self._connected_or_failed.set()
                await asyncio.Future()
        except Exception as error:
            self.failure = _first_cause(error)
            log.warning("The MCP server %s is down: %s %s", self._name, self.failure, self._stderr.text(self._mask))
        finally:
            self.client = None
            self._connected_or_failed.set()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator["mcp.Client"]:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        async with AsyncExitStack() as stack:
            if server.url:
                # Calls have their own time limit, so only connecting needs one here.
                timeout = httpx2.Timeout(server.timeout, read=None)
                # In a thread, since it reads the certificates.
                http = await asyncio.to_thread(httpx2.AsyncClient, headers=server.headers, timeout=timeout)
                await stack.enter_async_context(http)
                transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
            else:
                stderr = await self._pipe_for_stderr(stack)
                arguments = ["-c", _WATCHED, "mcp", *server.command]
                # The SDK adds only HOME, LOGNAME, PATH, SHELL, TERM and USER to `env`.
                parameters = mcp.StdioServerParameters(command="/bin/sh", args=arguments, env=server.env)
                transport = mcp.stdio_client(parameters, stderr)
            yield await stack.enter_async_context(mcp.Client(transport))

    async def _pipe_for_stderr(self, stack: AsyncExitStack) -> TextIO:
        reading, writing = os.pipe()
        stderr = stack.enter_context(os.fdopen(writing, "w"))
        transport, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self._stderr, os.fdopen(reading))
        stack.callback(transport.close)
        return stderr


async def _list_tools(client: "mcp.Client") -> "list[mcp.types.Tool]":
    page = await client.list_tools()
    tools = list(page.tools)
    while page.next_cursor:
        page = await client.list_tools(cursor=page.next_cursor)
        tools += page.tools
    return tools


def _first_cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
