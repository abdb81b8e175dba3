"""Connects to each MCP server as a run would."""

import asyncio

from bot.app.configuration import Configuration
from bot.app.toolset import own_files
from bot.chat.platform import Check
from bot.core.text import count
from bot.tools.mcp_connection import McpConnection


async def check_mcp_servers(configuration: Configuration) -> list[Check]:
    return await asyncio.gather(*(check_mcp_server(name, configuration) for name in configuration.file.mcp))


async def check_mcp_server(name: str, configuration: Configuration) -> Check:
    server = configuration.file.mcp[name]
    connection = McpConnection(name, server, configuration.mask, own_files(configuration))
    try:
        await connection.wait_for_start(None)
    finally:
        connection.close()
        await asyncio.wait([connection.task])
    subject = f"MCP server {name}"
    if connection.tools is None:
        return Check(subject, connection.failure, connection.remedy)
    exposure = "; it can read .env and the data folder" if server.command and not server.isolate else ""
    return Check(subject, f"{count(len(connection.tools), 'tool')}{exposure}")
