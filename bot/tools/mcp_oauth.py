"""Logins to remote MCP servers. The SDK refreshes them, in a store that the bot's processes share."""

import time
from contextlib import AsyncExitStack
from math import inf
from pathlib import Path

from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, StoreKey, UserAuth

from bot.config.file import McpServer
from bot.store.logins import Logins
from bot.tools.mcp_isolation import OwnFiles

_OWNER = "steerbot"  # one login serves everyone who may use the bot


class _SharedStore:
    """`Logins`, as the SDK wants a store."""

    def __init__(self, logins: Logins) -> None:
        self._logins = logins

    async def get(self, key: StoreKey) -> str | None:
        return await self._logins.get(str(key))

    async def compare_and_set(self, key: StoreKey, expected: str | None, value: str | None, ttl: int | None) -> bool:
        return await self._logins.swap(str(key), expected, value, inf if ttl is None else time.time() + ttl)


def auth_for(server: McpServer, data_dir: Path, logins: Logins | None) -> UserAuth:
    """It never opens a browser: without a login, a request fails."""
    oauth = server.oauth
    client = None
    if oauth.client_id:
        secret = oauth.client_secret or None
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
    app = OAuthApp(
        "steerbot",
        # Not encrypted: either is as private as .env, where a key would lie.
        store=_SharedStore(logins) if logins else FileOAuthStore(data_dir / "mcp", encryption_key=None),
        server_settings={server.url: ServerSettings(client=client, scopes=oauth.scopes)},
    )
    return app.auth(server.url, user_id=_OWNER)


async def stored_login(server: McpServer, files: OwnFiles, stack: AsyncExitStack) -> UserAuth | None:
    """It lasts as long as `stack`. None if nobody has logged in, or the settings give the header themselves."""
    if server.has_own_authorization:
        return None
    async with AsyncExitStack() as store:  # without a login, it would hold a connection to the database for nothing
        logins = await store.enter_async_context(files.open_logins())
        if not logins and not (files.data_dir / "mcp").is_dir():
            return None
        auth = auth_for(server, files.data_dir, logins)
        if not await auth.get_tokens():
            return None
        stack.push_async_exit(store.pop_all())
        return auth
