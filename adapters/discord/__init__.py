"""Discord as a platform. Importing this does not load discord.py."""

from collections.abc import Mapping

from adapters.discord.app import CREATE_APP_HELP, TOKEN_HELP
from adapters.discord.config import SETTINGS, read_config
from bot.chat.adapter import Adapter
from bot.chat.platform import Check, Platform


class DiscordPlatform:
    title = "Discord"
    tokens: Mapping[str, str] = {"DISCORD_BOT_TOKEN": TOKEN_HELP}
    settings: tuple[str, ...] = SETTINGS
    user_id_help = "In Discord, turn on Settings > Advanced > Developer Mode, then right-click a name > Copy User ID."

    def configured(self, env: Mapping[str, str]) -> bool:
        return bool(env.get("DISCORD_BOT_TOKEN", "").strip())

    def adapter(self, env: Mapping[str, str]) -> Adapter:
        from adapters.discord.adapter import DiscordAdapter

        return DiscordAdapter(read_config(env))

    def create_app_help(self) -> str:
        return CREATE_APP_HELP

    async def check(self, env: Mapping[str, str]) -> list[Check]:
        from adapters.discord.checks import check

        return await check(env)


platform: Platform = DiscordPlatform()
