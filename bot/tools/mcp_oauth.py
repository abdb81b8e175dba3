"""Logins to remote MCP servers. The SDK refreshes them, in a store that the bot's processes share."""

from pathlib import Path

from mcp.client.oauth import FileOAuthStore, OAuthApp, RegisteredClient, ServerSettings, UserAuth

from bot.config.file import McpServer

_OWNER = "steerbot"  # one login serves everyone who may use the bot


def auth_for(server: McpServer, data_dir: Path) -> UserAuth:
    """It never opens a browser: without a login, a request fails."""
    oauth = server.oauth
    client = None
    if oauth.client_id:
        secret = oauth.client_secret or None
        client = RegisteredClient(issuer=oauth.issuer, client_id=oauth.client_id, client_secret=secret)
    app = OAuthApp(
        "steerbot",
        store=FileOAuthStore(data_dir / "mcp", encryption_key=None),  # as private as .env, where a key would lie
        server_settings={server.url: ServerSettings(client=client, scopes=oauth.scopes)},
    )
    return app.auth(server.url, user_id=_OWNER)


async def stored_login(server: McpServer, data_dir: Path) -> UserAuth | None:
    """None if nobody has logged in, or the settings give the header themselves."""
    if server.has_own_authorization or not (data_dir / "mcp").is_dir():
        return None
    auth = auth_for(server, data_dir)
    return auth if await auth.get_tokens() else None
