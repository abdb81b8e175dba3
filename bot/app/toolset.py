"""All the tools that the operator's set-up has: built in, installed, and from MCP servers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TypeAlias

from bot.app.configuration import Configuration
from bot.config.file import Channel
from bot.store.opening import open_logins
from bot.tools.base import Tool
from bot.tools.editing import EDITING_TOOLS
from bot.tools.files import FILE_TOOLS
from bot.tools.mcp import McpServers
from bot.tools.mcp_isolation import OwnFiles
from bot.tools.plugins import installed_tools
from bot.tools.search import SEARCH_TOOLS
from bot.tools.shell import SHELL_TOOLS
from bot.tools.teamwork import teamwork_tools
from bot.tools.web import web_tools

ListTools: TypeAlias = Callable[[Channel], Awaitable[list[Tool]]]


def own_files(configuration: Configuration) -> OwnFiles:
    settings = configuration.settings
    return OwnFiles(
        settings.data_dir,
        hidden=(Path(".env").absolute(),),
        protected=(settings.config.absolute(),),
        open_logins=partial(open_logins, settings),
    )


@asynccontextmanager
async def open_tools(configuration: Configuration) -> AsyncIterator[ListTools]:
    """Yields what lists them, since a server's tools can come later."""
    own_tools = [*FILE_TOOLS, *EDITING_TOOLS, *SEARCH_TOOLS, *SHELL_TOOLS, *web_tools(configuration.settings)]
    own_tools += await asyncio.to_thread(installed_tools, [tool.name for tool in own_tools])
    own_tools += teamwork_tools(own_tools)
    async with McpServers(configuration.file.mcp, configuration.mask, own_files(configuration)) as servers:

        async def tools(channel: Channel) -> list[Tool]:
            return [*own_tools, *await servers.tools(channel.mcp)]

        with configuration.on_change(lambda: servers.reconfigure(configuration.file.mcp)):
            yield tools
