"""An MCP server on stdio, or on HTTP if it is given a listening socket's descriptor."""

import asyncio
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer

server = MCPServer("test", log_level="CRITICAL")


@server.tool()
def pid() -> str:
    return str(os.getpid())


@server.tool()
def environment() -> str:
    return " ".join(os.environ)


@server.tool()
def header(name: str, context: Context) -> str:
    return context.request_context.request.headers[name]


@server.tool()
async def hang() -> str:
    time.sleep(100)  # on the server's loop, so that it notices nothing, not even the end of its input
    return "Too late"


@server.tool()
async def wait_for(path: str) -> str:
    Path(f"{path}.waiting").touch()
    while not Path(path).exists():
        await asyncio.sleep(0.01)
    return "It came"


@server.tool()
def sh(command: str) -> str:
    return subprocess.getoutput(command)


@server.tool()
async def enable(name: str, context: Context) -> str:
    server.add_tool(lambda: f"{name} works", name=name)
    await context.notify_tools_changed()
    return "Enabled"


@server.tool()
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
