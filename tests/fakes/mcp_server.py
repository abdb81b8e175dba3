"""An MCP server on stdio, or on HTTP if it is given a listening socket's descriptor."""

import os
import socket
import sys
import time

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
def die() -> str:
    os._exit(1)


if sys.argv[1:]:
    config = uvicorn.Config(server.streamable_http_app(), log_level="critical")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    server.run()
