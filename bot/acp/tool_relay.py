"""The MCP server through which an external agent gets the channel's MCP tools, and none of their credentials.

The agent starts a shell script as the server. It passes lines through pipes in the sandbox's /tmp to a second script,
whose input and output are the bot's. So it needs no network, and no program that an image might lack.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, TypeAlias

import anyio
from anyio.streams.memory import MemoryObjectSendStream
from mcp import types
from mcp.server import Server
from mcp.shared.message import SessionMessage

from bot.acp.presets import SERVER_NAME
from bot.tools.base import Result, Tool
from bot.workspace.base import Process, Workspace

CallTool: TypeAlias = Callable[[str, dict[str, Any]], Awaitable[Result]]
_START_SECONDS = 30
_MAX_CLIENTS = 16  # an agent may start its server anew
_FOLDER = "/tmp/.steerbot-tools"
# Each line begins with its client's process id, which names the pipe for its replies.
_RELAY = f"""rm -rf {_FOLDER} && mkdir {_FOLDER} && cd {_FOLDER} && mkfifo requests && exec 3<>requests || exit
echo ready; cat <&3 &
while read -r client line; do printf '%s\\n' "$line" 1<>"$client"; done"""
_CLIENT = f"""cd {_FOLDER} && rm -f $$ && mkfifo $$ && exec 3<>$$ || exit
cat <&3 &
while read -r line; do printf '%s %s\\n' $$ "$line"; done >requests; kill $!"""
_AS_THE_AGENT_STARTS_IT = {"name": SERVER_NAME, "command": "/bin/sh", "args": ["-c", _CLIENT], "env": []}


@asynccontextmanager
async def serving(workspace: Workspace, tools: Sequence[Tool], call: CallTool) -> AsyncIterator[list[dict[str, Any]]]:
    """Yields the session's `mcpServers`, which is empty if the sandbox cannot carry them."""
    async with workspace.spawn(["/bin/sh", "-c", _RELAY]) as process:
        greeting = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(_START_SECONDS):
                greeting = await process.stdout.readline()
        relaying = asyncio.create_task(_relay(process, _server(tools, call)))
        try:
            yield [_AS_THE_AGENT_STARTS_IT] if greeting == b"ready\n" else []
        finally:
            relaying.cancel()
            await asyncio.gather(relaying, return_exceptions=True)


def _server(tools: Sequence[Tool], call: CallTool) -> Server[Any]:
    async def list_tools(context: object, params: object) -> types.ListToolsResult:
        listed = [
            types.Tool(name=each.name, description=each.description, input_schema=each.parameters) for each in tools
        ]
        return types.ListToolsResult(tools=listed)

    async def call_tool(context: object, params: types.CallToolRequestParams) -> types.CallToolResult:
        result = await call(params.name, params.arguments or {})
        pictures = (url.removeprefix("data:").split(";base64,") for url in result.images)
        shown = [types.ImageContent(mime_type=kind, data=data) for kind, data in pictures]
        return types.CallToolResult(content=[types.TextContent(text=result.text), *shown], is_error=result.failed)

    return Server(SERVER_NAME, version="1", on_list_tools=list_tools, on_call_tool=call_tool)


async def _relay(process: Process, server: Server[Any]) -> None:
    """Until the relay ends or sends a line that is too long. Anything in the sandbox can write to it."""
    inboxes: dict[bytes, MemoryObjectSendStream[SessionMessage | Exception]] = {}

    async def serve(client: bytes, requests: Any) -> None:
        sending, replies = anyio.create_memory_object_stream[SessionMessage]()
        group.create_task(server.run(requests, sending, server.create_initialization_options()))
        with replies, inboxes[client]:
            async for reply in replies:
                text = reply.message.model_dump_json(by_alias=True, exclude_unset=True)
                process.stdin.write(b"%s %s\n" % (client, text.encode()))
                await process.stdin.drain()

    async with asyncio.TaskGroup() as group:
        while line := await process.stdout.readline():
            await asyncio.sleep(0)  # a flood must not hold up other threads
            client, _, text = line.partition(b" ")
            if client not in inboxes and client.isdigit() and len(inboxes) < _MAX_CLIENTS:
                inboxes[client], requests = anyio.create_memory_object_stream[SessionMessage | Exception]()
                group.create_task(serve(client, requests))
            with suppress(KeyError, ValueError):
                message = types.jsonrpc_message_adapter.validate_json(text, by_name=False)
                await inboxes[client].send(SessionMessage(message))
