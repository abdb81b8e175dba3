"""The tools of MCP servers. A server that hangs or dies costs the calls that it held, and the next one reconnects."""

import asyncio
import hashlib
import json
import re
import time
from collections import Counter
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from bot.config.file import McpServer
from bot.core.effects import Effect
from bot.core.masking import Mask
from bot.tools.base import McpTool, Plan, Result, Scene, Tool, ToolError
from bot.tools.mcp_connection import McpConnection
from bot.tools.mcp_isolation import OwnFiles
from bot.tools.mcp_results import result_from

if TYPE_CHECKING:
    from mcp import types

FIRST_WAIT = 15  # seconds after launch for which a run waits for a server's tools
LATER_WAIT = 2  # the same after a retry
RETRY_AFTER = 30
MAX_NAME_LENGTH = 64


class McpServers:
    def __init__(self, servers: Mapping[str, McpServer], mask: Mask = str, files: OwnFiles | None = None) -> None:
        """`mask` is applied to a failed server's stderr before it is cut for the log."""
        self._servers = servers
        self._mask = mask
        self._files = files
        self._connections: dict[str, McpConnection] = {}
        self._open: set[McpConnection] = set()  # retired ones too, which are finishing their calls
        self._listed: dict[str, list[types.Tool]] = {}
        self._changes: Counter[str] = Counter()
        self._wait_until: dict[str, float] = {}

    async def __aenter__(self) -> Self:
        for name in self._servers:
            self._connect(name, FIRST_WAIT)
        return self

    async def __aexit__(self, *_: object) -> None:
        for connection in self._open:
            connection.close()
        await asyncio.gather(*(connection.task for connection in self._open), return_exceptions=True)

    def reconfigure(self, servers: Mapping[str, McpServer]) -> None:
        """Only those whose settings differ are ended or started. Every run lists its tools again."""
        earlier, self._servers = self._servers, servers
        self._changes.update(earlier.keys())
        for name in earlier:
            if servers.get(name) != earlier[name]:
                self._connections.pop(name).retire()
                self._listed.pop(name, None)
        for name in servers.keys() - self._connections.keys():
            self._connect(name, FIRST_WAIT)

    async def tools(self, wanted: Collection[str] | None = None) -> list[Tool]:
        """Of the `wanted` servers, or of all."""
        listings = await asyncio.gather(*map(self._tools_of, self._servers if wanted is None else wanted))
        by_name = {tool.name: tool for listing in listings for tool in listing}  # a server may list a tool twice
        return [by_name[name] for name in sorted(by_name)]

    async def _tools_of(self, name: str) -> list[Tool]:
        """A server that went down keeps its tools, so that they stay the same for the model."""
        if name not in self._servers:
            return []
        if not self._connections[name].takes_calls and time.monotonic() > self._wait_until[name] + RETRY_AFTER:
            self._connect(name, LATER_WAIT)
        connection = self._connections[name]
        await connection.wait_for_start(self._wait_until[name] - time.monotonic())
        changes = self._changes[name]
        await connection.refresh_tools()
        if connection is not self._connections.get(name):  # the settings have changed meanwhile
            return await self._tools_of(name)
        if connection.tools is not None:
            self._listed[name] = connection.tools
        return [self._tool(name, listed, changes) for listed in self._listed.get(name, ())]

    def _connect(self, name: str, wait: float) -> None:
        if earlier := self._connections.get(name):
            earlier.retire()
        note_change = partial(self._changes.update, [name])
        connection = McpConnection(name, self._servers[name], self._mask, self._files, note_change)
        self._connections[name] = connection
        self._wait_until[name] = time.monotonic() + wait
        self._open.add(connection)
        connection.task.add_done_callback(lambda _: self._open.discard(connection))

    def _tool(self, server: str, listed: "types.Tool", changes: int) -> Tool:
        settings = self._servers[server]
        claims_to_read = listed.annotations and listed.annotations.read_only_hint
        only_reads = claims_to_read and settings.trust_read_only_hints

        async def run(arguments: dict[str, Any]) -> Result:
            if self._servers.get(server) != settings:
                raise ToolError(f"Not run: the operator has changed or removed the MCP server {server}.")
            return await self._call(server, listed.name, arguments)

        def plan(arguments: dict[str, Any], scene: Scene) -> Plan:
            return Plan(
                effect=Effect.READ if only_reads else Effect.IRREVERSIBLE,
                subject=", ".join(map(str, arguments.values())),
                run=partial(run, arguments),
                warning=f"This runs on the MCP server {server}, outside the sandbox.",
                killable=False,
            )

        return McpTool(
            name=tool_name(server, listed.name),
            description=listed.description or listed.name,
            parameters={"type": "object", "properties": {}} | listed.input_schema,
            plan=plan,
            is_outdated=lambda: self._changes[server] != changes,
        )

    async def _call(self, server: str, tool: str, arguments: dict[str, Any]) -> Result:
        if not self._connections[server].takes_calls:
            self._connect(server, LATER_WAIT)
        connection = self._connections[server]
        await connection.wait_for_start(max(self._servers[server].timeout, FIRST_WAIT))
        result = await connection.call(tool, arguments)
        hide_login = await connection.transport.login_mask()
        shown = await result_from(result, lambda text: self._mask(hide_login(text)))
        return replace(shown, text=hide_login(shown.text))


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
