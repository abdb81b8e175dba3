"""Turns Slack's messages into the engine's. Text is decoded exactly once."""

import asyncio
import re
from collections.abc import Iterator, Mapping
from typing import Any
from xml.sax.saxutils import unescape

from adapters.slack.api import Identity, Json
from adapters.slack.ids import id_of, root_ts_of, thread_of
from adapters.slack.people import People, is_user_id
from bot.core.inputs import Attachment, Message, Person, Quote

_SPOKEN_SUBTYPES = (None, "thread_broadcast", "file_share", "me_message", "bot_message")
_MARKUP = re.compile(r"<(?P<target>[^<>|]+)(?:\|(?P<label>[^<>]*))?>")  # a mention, a channel or a link
_USER_MENTION = re.compile(r"<@(\w+)")
_TEXT_FIELDS = ("pretext", "title", "text", "value", "url", "title_link", "footer")
_MAX_NAME_LOOKUPS = 20  # for one message; further mentions show as ids


def is_ours(raw: Json, me: Identity) -> bool:
    return raw.get("user") == me.user or raw.get("bot_id") == me.bot


def is_spoken(raw: Json, me: Identity) -> bool:
    """Written by someone else, as opposed to a join, a topic change or one of our own posts."""
    has_author = bool(raw.get("user") or raw.get("bot_id"))
    return raw.get("subtype") in _SPOKEN_SUBTYPES and has_author and not is_ours(raw, me)


def names_bot(raw: Json, me: Identity) -> bool:
    return me.user in _USER_MENTION.findall(raw.get("text") or "")


async def to_message(channel: str, raw: Json, me: Identity, people: People) -> Message:
    if raw.get("bot_id"):
        author = _bot_author(raw)
        text = _bot_text(raw)
    else:
        author = await people.get(raw["user"])
        text = raw.get("text") or ""
    without_own_mention = re.sub(rf"<@{me.user}(\|[^<>]*)?>[:,]?[ \xa0]?", "", text).strip()
    names = await _mentioned_names(without_own_mention, people)
    files = [_attachment(file) for file in raw.get("files") or () if file.get("mode") != "tombstone"]
    quotes = [await _quote(each, people) for each in raw.get("attachments") or () if each.get("is_share")]
    return Message(
        thread=thread_of(channel, raw),
        id=id_of(channel, raw["ts"]),
        author=author,
        text=_decode(without_own_mention, names),
        at=float(raw["ts"]),
        names_bot=names_bot(raw, me),
        opens_with_other=_opens_with_other(text, me),
        has_earlier=root_ts_of(raw) != raw["ts"],
        files=tuple(files),
        edited_at=float(raw["edited"]["ts"]) if raw.get("edited") else None,
        quotes=tuple(quotes),
    )


def _bot_author(raw: Json) -> Person:
    profile = raw.get("bot_profile") or {}
    name = raw.get("username") or profile.get("name") or raw["bot_id"]
    return Person(id=raw.get("user") or raw["bot_id"], name=name, member=False, bot=True)


def _bot_text(raw: Json) -> str:
    """Alerts keep their substance in blocks and attachments, and often repeat it as the text."""
    texts = [raw.get("text"), *_texts_in(raw.get("blocks")), *_texts_in(raw.get("attachments"))]
    distinct = dict.fromkeys(text for text in texts if text)
    return "\n".join(distinct)


def _texts_in(node: Any) -> Iterator[str]:
    if isinstance(node, list):
        for child in node:
            yield from _texts_in(child)
    elif isinstance(node, dict) and node.get("type") != "actions":
        yield from (node[name] for name in _TEXT_FIELDS if isinstance(node.get(name), str))
        yield from _texts_in(list(node.values()))


async def _mentioned_names(text: str, people: People) -> dict[str, str]:
    distinct = dict.fromkeys(_USER_MENTION.findall(text))
    users = list(distinct)[:_MAX_NAME_LOOKUPS]
    names = await asyncio.gather(*map(people.name, users))
    return dict(zip(users, names, strict=True))


def _opens_with_other(text: str, me: Identity) -> bool:
    text = text.lstrip()
    if mention := _USER_MENTION.match(text):
        return mention[1] != me.user
    return text.startswith("<!subteam^")


async def _quote(shared: Json, people: People) -> Quote:
    author_id = shared.get("author_id", "")
    if is_user_id(author_id):
        author = await people.get(author_id)
    else:
        author = Person(id=author_id, name=shared.get("author_name") or "a bot", member=False, bot=True)
    text = shared.get("text") or shared.get("fallback", "")
    return Quote(author=author, text=_decode(text, names={}))


def _attachment(file: Json) -> Attachment:
    return Attachment(
        name=file.get("name") or file["id"],
        url=file.get("url_private", ""),
        size=file.get("size", 0),
        media_type=file.get("mimetype", ""),
    )


def _decode(text: str, names: Mapping[str, str]) -> str:
    readable = _MARKUP.sub(lambda markup: _readable(markup["target"], markup["label"], names), text)
    return unescape(readable)


def _readable(target: str, label: str | None, names: Mapping[str, str]) -> str:
    sigil = target[0]
    rest = target[1:]
    if sigil == "@":
        return "@" + names.get(rest, label or rest)
    if sigil == "#":
        return "#" + (label or rest)
    if sigil == "!":  # !here, or with an argument: !subteam^ID, !date^...
        has_argument = "^" in rest
        return label if label and has_argument else "@" + rest.rpartition("^")[2]
    if label and target in (f"http://{label}", f"mailto:{label}", f"tel:{label}"):
        return label  # Slack linked what was typed, which may be a file name such as setup.py
    if label and label not in target:
        return f"{label} ({target})"
    return target
