"""The engine's ids for Slack's messages and threads, and Slack's names for the bot's emoji.

A message's id is `channel:ts`.
"""

from adapters.slack.api import Json
from bot.core.posts import Emoji

EMOJI_NAMES = {
    Emoji.APPROVE: "white_check_mark",
    Emoji.DENY: "x",
    Emoji.THUMBS_UP: "+1",
    Emoji.THUMBS_DOWN: "-1",
    Emoji.STOP: "octagonal_sign",
    Emoji.STORED: "eyes",
    Emoji.READ: "compass",
    Emoji.OVERHEARD: "ear",
    Emoji.QUEUED: "black_right_pointing_double_triangle_with_vertical_bar",
}
_ALIASES = {"thumbsup": Emoji.THUMBS_UP, "thumbsdown": Emoji.THUMBS_DOWN, "stop_sign": Emoji.STOP}
_EMOJI_BY_NAME = {name: emoji for emoji, name in EMOJI_NAMES.items()} | _ALIASES


def id_of(channel: str, ts: str) -> str:
    return f"{channel}:{ts}"


def ts_of(message_id: str) -> str:
    return message_id.partition(":")[2]


def channel_of(message_id: str) -> str:
    return message_id.partition(":")[0]


def is_direct(channel: str) -> bool:
    return channel.startswith("D")


def root_ts_of(raw: Json) -> str:
    """The `ts` of the first message in this one's thread, which may be its own."""
    return str(raw.get("thread_ts") or raw["ts"])


def emoji_of(name: str) -> str | None:
    """None for a reaction that means nothing to the bot."""
    without_skin_tone = name.partition("::")[0]
    emoji = _EMOJI_BY_NAME.get(without_skin_tone)
    return emoji.value.rstrip("\ufe0f") if emoji else None
