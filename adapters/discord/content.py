"""The words and files in a Discord message's embeds, components, polls and stickers."""

from typing import Any, TypeAlias

import discord
from yarl import URL

from adapters.discord.files import attachment_of, is_on_discord
from bot.chat.payloads import Handler, Walk, nothing
from bot.core.inputs import Attachment
from bot.core.text import brief

_Carrier: TypeAlias = discord.Message | discord.MessageSnapshot

# Discord's numbers for the kinds of component.
_ACTION_ROW = 1
_BUTTON = 2
_THUMBNAIL = 11
_GALLERY = 12
_FILE = 13
_SEPARATOR = 14


class Content:
    def __init__(self, api_url: str) -> None:
        self._api_url = api_url
        self._handlers: dict[int, Handler] = {
            _ACTION_ROW: lambda walk, node: walk.words(node.get("components")),
            _BUTTON: _button,
            _THUMBNAIL: nothing,
            _GALLERY: lambda walk, node: "\n".join(self._media(walk, item["media"]) for item in node["items"]).strip(),
            _FILE: lambda walk, node: self._media(walk, node["file"]),
            _SEPARATOR: nothing,
        }

    def new_walk(self) -> Walk:
        return Walk(self._handlers)

    def beside_text(self, walk: Walk, message: _Carrier) -> str:
        """All but its `content` and its link previews."""
        walk.files += map(attachment_of, message.attachments)
        parts = [self._embed(walk, embed) for embed in message.embeds if not _is_preview(embed, message)]
        parts += [walk.block(component.to_dict()) for component in message.components]
        parts += [f"(sticker: {sticker.name})" for sticker in message.stickers]
        if poll := getattr(message, "poll", None):
            answers = [f"- {answer.text} ({answer.vote_count} votes)" for answer in poll.answers]
            parts += [f"Poll: {poll.question}", *answers]
        words = "\n".join(filter(None, parts))
        # discord.py drops the components that it does not know, so only their absence can be seen.
        is_forward = isinstance(message, discord.Message) and bool(message.message_snapshots)
        if not (message.content or words or walk.files or message.embeds or is_forward):
            walk.unreadable.append("its content, which is of a kind that I do not know")
        return words

    def _embed(self, walk: Walk, embed: discord.Embed) -> str:
        picture = self._media(walk, {"url": embed.image.url}) if embed.image.url else ""
        return f"{_words_of(embed)}\n{picture}".strip()

    def _media(self, walk: Walk, media: dict[str, Any]) -> str:
        url = media["url"]
        name = URL(url).name or "picture"
        if is_on_discord(url, self._api_url):
            if all(file.url != url for file in walk.files):
                walk.files.append(Attachment(name=name, url=url, size=0))
            return ""
        walk.unreadable.append(f"{brief(name, 60)}, which is not stored on Discord")
        return f"(picture or file: {url})"


def previews(message: _Carrier) -> list[str]:
    """Those that say more than their link."""
    texts = [_words_of(embed) for embed in message.embeds if _is_preview(embed, message)]
    return [text for text in texts if "\n" in text]


def _is_preview(embed: discord.Embed, message: _Carrier) -> bool:
    """People cannot write embeds, and those that apps write are always "rich"."""
    is_from_a_person = isinstance(message, discord.Message) and not message.author.bot
    return is_from_a_person or embed.type not in (None, "rich")


def _words_of(embed: discord.Embed) -> str:
    fields = [f"{field.name}: {field.value}" for field in embed.fields]
    lines = [embed.author.name, embed.title, embed.url, embed.description, *fields, embed.footer.text]
    return "\n".join(filter(None, lines))


def _button(walk: Walk, node: dict[str, Any]) -> str:
    return f"{node.get('label', '')} ({node['url']})" if node.get("url") else ""
