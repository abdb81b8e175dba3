"""All the tools that the operator's set-up has: built in, installed, and from MCP servers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from bot.app.configuration import Configuration
from bot.tools.base import Tool
from bot.tools.files import FILE_TOOLS
from bot.tools.mcp import McpServers
from bot.tools.plugins import installed_tools
from bot.tools.search import SEARCH_TOOLS
from bot.tools.shell import SHELL_TOOLS
from bot.tools.web import web_tools


@asynccontextmanager
async def open_tools(configuration: Configuration) -> AsyncIterator[Callable[[], Awaitable[list[Tool]]]]:
    """Yields what lists them, since a server's tools can come later."""
    own_tools = [*FILE_TOOLS, *SEARCH_TOOLS, *SHELL_TOOLS, *web_tools(configuration.settings)]
    own_tools += await asyncio.to_thread(installed_tools, [tool.name for tool in own_tools])
    async with McpServers(configuration.file.mcp, configuration.mask) as servers:

        async def tools() -> list[Tool]:
            return [*own_tools, *await servers.tools()]

        yield tools
