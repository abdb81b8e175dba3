"""One connection to an MCP server, opened and closed by one task. A server's processes end with it, or with the bot."""

import asyncio
import logging
import os
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from typing import TYPE_CHECKING

from bot.config.file import McpServer

if TYPE_CHECKING:
    import mcp

log = logging.getLogger(__name__)

START_TIMEOUT = 120  # a launcher such as npx may have to download the server first

# The SDK starts this in a process group of its own. Closing stdin is not enough after `kill -9`: a hung server never
# notices. So a watcher kills the group once the bot ($PPID) or the server ($$) is gone.
_WATCHED = '(while kill -0 $PPID && kill -0 $$; do sleep 1; done; kill -9 0) </dev/null >/dev/null 2>&1 & exec "$@"'


class _LastWords(asyncio.Protocol):
    """Keeps the end of a server's stderr, which must not reach ours unmasked."""

    text = ""

    def data_received(self, data: bytes) -> None:
        self.text = (self.text + data.decode(errors="replace"))[-500:]


class Connection:
    def __init__(self, name: str, server: McpServer) -> None:
        self._name, self._server, self._stderr = name, server, _LastWords()
        self.client: mcp.Client | None = None
        self.tools: list[mcp.types.Tool] = []
        self.failure = "it is still starting"
        self.settled = asyncio.Event()  # it is connected, or has failed
        self.task = asyncio.create_task(self._hold(), name=f"mcp-{name}")

    @property
    def over(self) -> bool:
        return self.task.done() or self.task.cancelling() > 0

    def hang_up(self) -> None:
        if not self.over:  # a second cancellation would interrupt the SDK while it stops the server
            self.task.cancel()

    async def _hold(self) -> None:
        try:
            await asyncio.to_thread(import_module, "mcp")
            async with asyncio.timeout(START_TIMEOUT) as starting, self._open() as client:
                page = await client.list_tools()
                tools = list(page.tools)
                while page.next_cursor:
                    page = await client.list_tools(cursor=page.next_cursor)
                    tools += page.tools
                starting.reschedule(None)
                self.client, self.tools = client, tools
                self.settled.set()
                await asyncio.Future()
        except Exception as error:
            cause: BaseException = error
            while isinstance(cause, BaseExceptionGroup):
                cause = cause.exceptions[0]
            self.failure = str(cause) or type(cause).__name__
            log.warning("The MCP server %s is down: %s %s", self._name, self.failure, self._stderr.text)
        finally:
            self.client = None
            self.settled.set()

    @asynccontextmanager
    async def _open(self) -> AsyncIterator["mcp.Client"]:
        import httpx2
        import mcp
        from mcp.client.streamable_http import streamable_http_client

        server = self._server
        async with AsyncExitStack() as stack:
            if server.url:
                # Reading the certificates blocks. Calls have their own time limit, so only connecting needs one here.
                timeout = httpx2.Timeout(server.timeout, read=None)
                http = await asyncio.to_thread(httpx2.AsyncClient, headers=server.headers, timeout=timeout)
                await stack.enter_async_context(http)
                transport = streamable_http_client(server.url, http_client=http, keep_open_on_network_error=True)
            else:
                reading, writing = os.pipe()
                stderr = stack.enter_context(os.fdopen(writing, "w"))
                pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: self._stderr, os.fdopen(reading))
                stack.callback(pipe.close)
                # The SDK adds only HOME, LOGNAME, PATH, SHELL, TERM and USER to `env`.
                words = ["-c", _WATCHED, "mcp", *server.command]
                parameters = mcp.StdioServerParameters(command="/bin/sh", args=words, env=server.env)
                transport = mcp.stdio_client(parameters, stderr)
            yield await stack.enter_async_context(mcp.Client(transport))
