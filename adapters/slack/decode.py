"""Turns Slack's messages and ids into the engine's. Text is decoded exactly once.

A message's id is `channel:ts`. A thread's id is that of its first message, and a DM's is its channel.
"""

import asyncio
import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import unescape

from adapters.slack.api import Identity, Json
from adapters.slack.people import People
from bot.core.inputs import Attachment, Message, Person, Quote, ThreadRef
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
_EMOJI = {name: emoji for emoji, name in EMOJI_NAMES.items()} | _ALIASES
_SPOKEN = (None, "thread_broadcast", "file_share", "me_message", "bot_message")
_TOKEN = re.compile(r"<([^<>|]+)(?:\|([^<>]*))?>")
_USER = re.compile(r"<@(\w+)")
_TEXT_FIELDS = ("pretext", "title", "text", "value", "url", "title_link", "footer")
_MOST_NAMES = 20  # looked up for one message; further mentions show as ids


def thread_ref(channel: str, root_ts: str) -> ThreadRef:
    direct = channel.startswith("D")
    return ThreadRef("slack", channel if direct else id_of(channel, root_ts), channel, direct)


def thread_of(channel: str, raw: Json) -> ThreadRef:
    return thread_ref(channel, raw.get("thread_ts") or raw["ts"])


def id_of(channel: str, ts: str) -> str:
    return f"{channel}:{ts}"


def ts_of(identifier: str) -> str:
    return identifier.partition(":")[2]


def channel_of(identifier: str) -> str:
    return identifier.partition(":")[0]


def emoji_of(name: str) -> str | None:
    """None for a reaction that means nothing to the bot."""
    emoji = _EMOJI.get(name.partition("::")[0])
    return emoji.value.rstrip("\ufe0f") if emoji else None


def is_ours(raw: Json, me: Identity) -> bool:
    return raw.get("user") == me.user or raw.get("bot_id") == me.bot


def is_spoken(raw: Json, me: Identity) -> bool:
    """Written by someone else, as opposed to a join, a topic change or one of our own posts."""
    return raw.get("subtype") in _SPOKEN and bool(raw.get("user") or raw.get("bot_id")) and not is_ours(raw, me)


def names_bot(raw: Json, me: Identity) -> bool:
    return me.user in _USER.findall(raw.get("text") or "")


async def to_message(channel: str, raw: Json, me: Identity, people: People) -> Message:
    text = raw.get("text") or ""
    if bot := raw.get("bot_id"):
        name = raw.get("username") or (raw.get("bot_profile") or {}).get("name") or bot
        author = Person(raw.get("user") or bot, name, member=False, bot=True)
        # Alerts keep their substance in blocks and attachments, and often repeat it as the text.
        text = "\n".join(dict.fromkeys(filter(None, [text, *_texts([raw.get("blocks"), raw.get("attachments")])])))
    else:
        author = await people.get(raw["user"])
    said = re.sub(rf"<@{me.user}(\|[^<>]*)?>[:,]?[ \xa0]?", "", text).strip()
    mentioned = list(dict.fromkeys(_USER.findall(said)))[:_MOST_NAMES]
    names = dict(zip(mentioned, await asyncio.gather(*map(people.name, mentioned)), strict=True))
    first = _USER.match(text.lstrip())
    return Message(
        thread=thread_of(channel, raw),
        id=id_of(channel, raw["ts"]),
        author=author,
        text=unescape(_TOKEN.sub(lambda token: _readable(token[1], token[2], names), said)),
        at=float(raw["ts"]),
        names_bot=names_bot(raw, me),
        opens_with_other=first[1] != me.user if first else text.lstrip().startswith("<!subteam^"),
        has_earlier=raw.get("thread_ts", raw["ts"]) != raw["ts"],
        files=tuple(_attachment(file) for file in raw.get("files") or () if file.get("mode") != "tombstone"),
        edited_at=float(raw["edited"]["ts"]) if raw.get("edited") else None,
        quotes=tuple([await _quote(each, people) for each in raw.get("attachments") or () if each.get("is_share")]),
    )


async def _quote(shared: Json, people: People) -> Quote:
    user = shared.get("author_id", "")
    by_bot = Person(user, shared.get("author_name") or "a bot", member=False, bot=True)
    text = _TOKEN.sub(lambda token: _readable(token[1], token[2], {}), shared.get("text") or shared.get("fallback", ""))
    return Quote(await people.get(user) if user.startswith(("U", "W")) else by_bot, unescape(text))


def _attachment(file: Json) -> Attachment:
    name = file.get("name") or file["id"]
    return Attachment(name, file.get("url_private", ""), file.get("size", 0), file.get("mimetype", ""))


def _readable(target: str, label: str | None, names: Mapping[str, str]) -> str:
    sigil, rest = target[0], target[1:]
    if sigil == "@":
        return "@" + names.get(rest, label or rest)
    if sigil == "#":
        return "#" + (label or rest)
    if sigil == "!":
        return label if label and "^" in rest else "@" + rest.rpartition("^")[2]
    if label and target in (f"http://{label}", f"mailto:{label}", f"tel:{label}"):
        return label  # Slack linked what was typed, which may be a file name such as setup.py
    return target if not label or label in target else f"{label} ({target})"


def _texts(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _texts(child)
    elif isinstance(node, dict) and node.get("type") != "actions":
        yield from (node[name] for name in _TEXT_FIELDS if isinstance(node.get(name), str))
        yield from _texts(list(node.values()))
