"""The tools of MCP servers. A server that hangs or dies costs the calls that it held, and the next one reconnects."""

import asyncio
import hashlib
import json
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Self

from bot.config.file import McpServer
from bot.core.effects import Effect
from bot.core.masking import Mask
from bot.tools.base import Plan, Result, Scene, Tool, ToolError
from bot.tools.mcp_connection import McpConnection

if TYPE_CHECKING:
    from mcp import types

FIRST_WAIT = 15  # seconds after launch for which a run waits for a server's tools
LATER_WAIT = 2  # the same after a retry
RETRY_AFTER = 30
MAX_NAME_LENGTH = 64


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer], mask: Mask = str) -> None:
        """`mask` is applied to a failed server's stderr before it is cut for the log."""
        self._servers = servers
        self._mask = mask
        self._connections: dict[str, McpConnection] = {}
        self._listed: dict[str, list[types.Tool]] = {}
        self._wait_until: dict[str, float] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        for name in self._servers:
            self._connect(name, FIRST_WAIT)
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._connections.values():
            connection.close()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def tools(self) -> list[Tool]:
        """A server that went down keeps its tools, so that they stay the same for the model."""
        for name, connection in self._connections.items():
            if connection.closed and time.monotonic() > self._wait_until[name] + RETRY_AFTER:
                self._connect(name, LATER_WAIT)
        for name, connection in self._connections.items():
            await connection.wait_for_start(self._wait_until[name] - time.monotonic())
            self._listed[name] = connection.tools or self._listed.get(name, [])
        tools = [self._tool(name, listed) for name, listing in self._listed.items() for listed in listing]
        by_name = {tool.name: tool for tool in tools}  # a server may list a tool twice
        return [by_name[name] for name in sorted(by_name)]

    def _connect(self, name: str, wait: float) -> None:
        connection = McpConnection(name, self._servers[name], self._mask)
        self._connections[name] = connection
        self._wait_until[name] = time.monotonic() + wait
        self._tasks.add(connection.task)
        connection.task.add_done_callback(self._tasks.discard)

    def _tool(self, server: str, listed: "types.Tool") -> Tool:
        claims_to_read = listed.annotations and listed.annotations.read_only_hint
        only_reads = claims_to_read and self._servers[server].trust_read_only_hints

        def plan(arguments: dict[str, Any], scene: Scene) -> Plan:
            return Plan(
                effect=Effect.READ if only_reads else Effect.IRREVERSIBLE,
                subject=", ".join(map(str, arguments.values())),
                run=lambda: self._call(server, listed.name, arguments),
                warning=f"This runs on the MCP server {server}, outside the sandbox.",
                killable=False,
            )

        return Tool(
            name=tool_name(server, listed.name),
            description=listed.description or listed.name,
            parameters={"type": "object", "properties": {}} | listed.input_schema,
            plan=plan,
        )

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> Result:
        if self._connections[server].closed:
            self._connect(server, LATER_WAIT)
        connection = self._connections[server]
        timeout = self._servers[server].timeout
        await connection.wait_for_start(max(timeout, FIRST_WAIT))
        if connection.client is None:
            raise ToolError(f"Not run: the MCP server {server} is unavailable ({connection.failure}).")
        try:
            async with asyncio.timeout(timeout):
                result = await connection.client.call_tool(tool, arguments)
        except Exception as error:
            if _is_servers_answer(error):
                raise ToolError(f"The MCP server {server} answered with an error: {error}") from None
            connection.close()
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
    is_valid = mended == name and len(name) <= MAX_NAME_LENGTH
    is_unambiguous = name.index("__") == len(server)
    if is_valid and is_unambiguous:
        return name
    digest = hashlib.sha256(json.dumps([server, tool]).encode()).hexdigest()
    suffix = f"_{digest[:8]}"
    return mended[: MAX_NAME_LENGTH - len(suffix)] + suffix


def _is_servers_answer(error: Exception) -> bool:
    """As against a failure of the connection, which the SDK raises as the same kind."""
    from mcp.shared.exceptions import ConnectionClosedError, MCPError, SessionNotFoundError

    return isinstance(error, MCPError) and not isinstance(error, ConnectionClosedError | SessionNotFoundError)


def _text(block: "types.ContentBlock") -> str:
    content = getattr(block, "resource", block)  # an embedded resource holds its text one level down
    if hasattr(content, "text"):
        return str(content.text)
    what = getattr(content, "uri", block.type)
    return f"[{what}: not shown]"
