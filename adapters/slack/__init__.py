"""Slack as a platform. Importing this loads no SDK."""

from collections.abc import Mapping

from adapters.slack.config import SETTINGS, TOKENS, read_config
from adapters.slack.manifest import creation_link
from bot.chat.adapter import Adapter
from bot.chat.platform import Check, Platform
from bot.core.errors import SetupError


class SlackPlatform:
    title = "Slack"
    tokens: Mapping[str, str] = TOKENS
    settings: tuple[str, ...] = SETTINGS
    user_id_help = "In Slack, open your profile, press ⋮ and choose Copy member ID."

    def configured(self, env: Mapping[str, str]) -> bool:
        return any(env.get(name, "").strip() for name in TOKENS)

    def adapter(self, env: Mapping[str, str]) -> Adapter:
        config = read_config(env)
        from adapters.slack.adapter import SlackAdapter

        return SlackAdapter(config)

    def create_app_help(self) -> str:
        return f"Open this link, pick your workspace, create the app and install it:\n{creation_link()}"

    async def check(self, env: Mapping[str, str]) -> list[Check]:
        from adapters.slack.checks import check

        try:
            return await check(read_config(env))
        except SetupError as error:
            return [Check(subject="Slack", finding="The settings are not usable.", fix=str(error))]


platform: Platform = SlackPlatform()
