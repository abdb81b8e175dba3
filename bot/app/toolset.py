"""All the tools that the operator's set-up has: built in, installed, and from MCP servers."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from bot.app.configuration import Configuration
from bot.config.file import Channel
from bot.store.opening import open_logins
from bot.tools.base import Tool
from bot.tools.editing import EDITING_TOOLS
from bot.tools.files import FILE_TOOLS
from bot.tools.mcp_isolation import OwnFiles
from bot.tools.plugins import installed_tools
from bot.tools.search import SEARCH_TOOLS
from bot.tools.shell import SHELL_TOOLS
from bot.tools.teamwork import teamwork_tools
from bot.tools.web import web_tools

if TYPE_CHECKING:
    from bot.tools.mcp import McpServers

ListTools: TypeAlias = Callable[[Channel], Awaitable[list[Tool]]]


def own_files(configuration: Configuration) -> OwnFiles:
    settings = configuration.settings
    return OwnFiles(
        settings.data_dir,
        hidden=(Path(".env").absolute(),),
        protected=(settings.config.absolute(),),
        open_logins=partial(open_logins, settings),
    )


def _no_servers_yet(configuration: Configuration) -> "McpServers":
    from bot.tools.mcp import McpServers

    return McpServers({}, configuration.mask, own_files(configuration))


@asynccontextmanager
async def open_tools(configuration: Configuration) -> AsyncIterator[ListTools]:
    """Yields what lists them, since a server's tools can come later."""
    own_tools = [*FILE_TOOLS, *EDITING_TOOLS, *SEARCH_TOOLS, *SHELL_TOOLS, *web_tools(configuration.settings)]
    own_tools += await asyncio.to_thread(installed_tools, [tool.name for tool in own_tools])
    own_tools += teamwork_tools(own_tools)
    servers: McpServers | None = None  # until the file lists one
    async with AsyncExitStack() as stack:

        def follow_the_file() -> None:
            nonlocal servers
            if servers is None and configuration.file.mcp:
                servers = stack.push_async_exit(_no_servers_yet(configuration))
            if servers is not None:
                servers.reconfigure(configuration.file.mcp)

        async def tools(channel: Channel) -> list[Tool]:
            from_servers = [] if servers is None else await servers.tools(channel.mcp)
            return [*own_tools, *from_servers]

        follow_the_file()
        with configuration.on_change(follow_the_file):
            yield tools
