"""What the Discord application must be set up to do, and how to reach it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bot.core.commands import COMMANDS
from bot.core.errors import SetupError

SETTINGS = ("DISCORD_BOT_TOKEN", "DISCORD_API_URL", "DISCORD_GATEWAY_URL")
SCOPES = ("bot", "applications.commands")
INTENTS = ("guilds", "guild_messages", "guild_reactions", "dm_messages", "dm_reactions", "message_content")
PERMISSIONS = {
    "View Channels": 1 << 10,
    "Send Messages": 1 << 11,
    "Send Messages in Threads": 1 << 38,
    "Create Public Threads": 1 << 35,
    "Read Message History": 1 << 16,
    "Add Reactions": 1 << 6,
    "Attach Files": 1 << 15,
}

PORTAL = "https://discord.com/developers/applications"
TOKEN_HELP = f"{PORTAL} > your app > Bot > Reset Token"
TOKEN_FIX = f"Set DISCORD_BOT_TOKEN to a token from {TOKEN_HELP}."
INTENT_FIX = f"Turn on Message Content Intent at {PORTAL} > your app > Bot."
CREATE_APP_HELP = f"""\
1. Open {PORTAL} and choose New Application.
2. Under Installation, set Install Link to None.
3. Under Bot, turn off Public Bot, turn on Message Content Intent, and save.
4. On the same page, choose Reset Token and copy the token.
Once the token is checked, you get the link that adds the bot to your server."""


@dataclass(frozen=True, slots=True)
class Access:
    token: str = field(repr=False)
    api_url: str
    gateway_url: str

    @classmethod
    def read(cls, env: Mapping[str, str]) -> "Access":
        token = env.get("DISCORD_BOT_TOKEN", "").strip().removeprefix("Bot ")
        if not re.fullmatch(r"[!-~]+", token):
            raise SetupError(f"The Discord token is missing, or has spaces or stray characters in it. {TOKEN_FIX}")
        return cls(
            token,
            _url(env, "DISCORD_API_URL", "http", "https://discord.com/api/v10"),
            _url(env, "DISCORD_GATEWAY_URL", "ws", "wss://gateway.discord.gg"),
        )


def _url(env: Mapping[str, str], setting: str, scheme: str, default: str) -> str:
    url = env.get(setting, "").strip().rstrip("/") or default
    if not re.fullmatch(rf"{scheme}s?://([\w.-]+|\[[\da-f:]+\])(:\d{{1,5}})?(/\S*)?", url, re.IGNORECASE):
        raise SetupError(f"{setting} must be a URL such as {default}. Correct it, or unset it to use that one.")
    return url


def invite_link(application_id: int) -> str:
    return (
        f"https://discord.com/oauth2/authorize?client_id={application_id}"
        f"&scope={'+'.join(SCOPES)}&permissions={sum(PERMISSIONS.values())}"
    )


def slash_commands() -> list[Any]:
    """Every command, in the form that Discord registers."""
    return [
        {
            "name": name,
            "description": spec.summary,
            "options": []
            if spec.text == "none"
            else [{"type": 3, "name": "text", "description": spec.placeholder, "required": spec.text == "required"}],
        }
        for name, spec in COMMANDS.items()
    ]
