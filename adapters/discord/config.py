"""Discord's settings. A `DiscordConfig` exists only if each of them is well formed."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from adapters.discord.app import TOKEN_FIX
from bot.core.errors import SetupError

SETTINGS = ("DISCORD_BOT_TOKEN", "DISCORD_API_URL", "DISCORD_GATEWAY_URL")


@dataclass(frozen=True, slots=True)
class DiscordConfig:
    token: str = field(repr=False)
    api_url: str
    gateway_url: str


def read_config(env: Mapping[str, str]) -> DiscordConfig:
    token = env.get("DISCORD_BOT_TOKEN", "").strip().removeprefix("Bot ")
    if not re.fullmatch(r"[!-~]+", token):
        raise SetupError(f"The Discord token is missing, or has spaces or stray characters in it. {TOKEN_FIX}")
    return DiscordConfig(
        token=token,
        api_url=_url(env, "DISCORD_API_URL", scheme="http", default="https://discord.com/api/v10"),
        gateway_url=_url(env, "DISCORD_GATEWAY_URL", scheme="ws", default="wss://gateway.discord.gg"),
    )


def _url(env: Mapping[str, str], setting: str, *, scheme: str, default: str) -> str:
    url = env.get(setting, "").strip().rstrip("/") or default
    if not re.fullmatch(rf"{scheme}s?://([\w.-]+|\[[\da-f:]+\])(:\d{{1,5}})?(/\S*)?", url, re.IGNORECASE):
        raise SetupError(f"{setting} must be a URL such as {default}. Correct it, or unset it to use that one.")
    return url
