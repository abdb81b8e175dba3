"""The tools of MCP servers. A server that hangs or dies costs the calls that it held, and the next one reconnects."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Self

from bot.config.file import McpServer
from bot.core.effects import Effect
from bot.tools.base import Plan, Result, Scene, Tool, ToolError
from bot.tools.mcp_connection import Connection

if TYPE_CHECKING:
    from mcp import types

FIRST_WAIT = 15  # seconds after launch for which a run waits for a server's tools
LATER_WAIT = 2  # the same after a retry
RETRY_AFTER = 30


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer]) -> None:
        self._servers = servers
        self._connections: dict[str, Connection] = {}
        self._listed: dict[str, list[types.Tool]] = {}
        self._wait_until: dict[str, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        for name in self._servers:
            self._connect(name, FIRST_WAIT)
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.hang_up()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def tools(self) -> list[Tool]:
        """A server that went down keeps its tools, so that they stay the same for the model."""
        for name, connection in self._connections.items():
            if connection.over and time.monotonic() > self._wait_until[name] + RETRY_AFTER:
                self._connect(name, LATER_WAIT)
        for name, connection in self._connections.items():
            with suppress(TimeoutError):
                async with asyncio.timeout(self._wait_until[name] - time.monotonic()):
                    await connection.settled.wait()
            self._listed[name] = connection.tools or self._listed.get(name, [])
        tools = [self._tool(name, listed) for name, listing in self._listed.items() for listed in listing]
        return sorted({tool.name: tool for tool in tools}.values(), key=lambda tool: tool.name)

    def _connect(self, name: str, wait: float) -> None:
        connection = self._connections[name] = Connection(name, self._servers[name])
        self._wait_until[name] = time.monotonic() + wait
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)

    def _tool(self, server: str, listed: "types.Tool") -> Tool:
        reads = self._servers[server].trust_read_only_hints and listed.annotations and listed.annotations.read_only_hint

        def plan(arguments: dict[str, Any], scene: Scene) -> Plan:
            return Plan(
                Effect.READ if reads else Effect.IRREVERSIBLE,
                ", ".join(map(str, arguments.values())),
                lambda: self._call(server, listed.name, arguments),
                warning=f"This runs on the MCP server {server}, outside the sandbox.",
                killable=False,
            )

        parameters = {"type": "object", "properties": {}} | listed.input_schema
        return Tool(tool_name(server, listed.name), listed.description or listed.name, parameters, plan)

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> Result:
        from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

        if self._connections[server].over:
            self._connect(server, LATER_WAIT)
        connection, timeout = self._connections[server], self._servers[server].timeout
        with suppress(TimeoutError):
            async with asyncio.timeout(max(timeout, FIRST_WAIT)):
                await connection.settled.wait()
        if connection.client is None:
            raise ToolError(f"Not run: the MCP server {server} is unavailable ({connection.failure}).")
        try:
            async with asyncio.timeout(timeout):
                result = await connection.client.call_tool(tool, arguments)
        except Exception as error:
            if isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError):
                raise ToolError(f"The MCP server {server} answered with an error: {error}") from None
            connection.hang_up()
            cause = f"gave no answer in {timeout:g} s" if isinstance(error, TimeoutError) else f"failed ({error})"
            raise ToolError(
                f"The MCP server {server} {cause}. The call may have run; check before repeating it."
            ) from None
        text = "\n".join(map(_text, result.content))
        if not text and result.structured_content is not None:
            text = json.dumps(result.structured_content, ensure_ascii=False)
        return Result(text, failed=result.is_error)


def tool_name(server: str, tool: str) -> str:
    """`server__tool`. If that is ambiguous, or a provider would refuse it, it is mended and ends in a hash."""
    name = f"{server}__{tool}"
    mended = re.sub(r"[^A-Za-z0-9_-]|^[0-9-]", "_", name)
    if mended == name and len(name) <= 64 and name.index("__") == len(server):
        return name
    return f"{mended[:55]}_{hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()[:8]}"


def _text(block: "types.ContentBlock") -> str:
    content = getattr(block, "resource", block)
    return str(getattr(content, "text", f"[{getattr(content, 'uri', block.type)}: not shown]"))
