"""Points discord.py at DISCORD_API_URL and DISCORD_GATEWAY_URL.

It has no option for either, so this sets two private class attributes, and pyproject.toml bounds its version.
"""

from discord.gateway import DiscordWebSocket
from discord.http import Route
from yarl import URL

from adapters.discord.config import DiscordConfig


def use_addresses(config: DiscordConfig) -> None:
    """Holds for every client in the process."""
    Route.BASE = config.api_url
    DiscordWebSocket.DEFAULT_GATEWAY = URL(config.gateway_url)
