"""Discord's messages as the engine's: who spoke, in which thread, and whether to the bot."""

import re
from typing import Any

import discord

from adapters.discord.cache import Cache
from adapters.discord.directory import Directory
from adapters.discord.ids import id_of, opens_threads, thread_of
from bot.core.inputs import Attachment, Message, Quote, ThreadRef

_MENTION = re.compile(r"<(?P<sigil>@[!&]?|#)(?P<id>[0-9]+)>")


class Reader:
    def __init__(self, client: discord.Client, directory: Directory) -> None:
        self._client = client
        self._directory = directory
        self.titles = Cache[str, str]()  # of threads that are yet to be made, by id

    def is_spoken(self, message: discord.Message) -> bool:
        """Written by someone else, as opposed to one of Discord's notices or our own posts."""
        is_notice = message.is_system() or message.type is discord.MessageType.thread_starter_message
        return not is_notice and message.author != self._client.user

    def thread(self, message: discord.Message, channel: Any) -> ThreadRef:
        if not opens_threads(channel):
            return thread_of(channel)
        # Where a thread could not be made after all, the bot's posts are replies to the task; replies to those follow.
        our_post = self._our_post_replied_to(message)
        root_id = our_post.reference.message_id if our_post and our_post.reference else message.id
        return ThreadRef(platform="discord", id=str(root_id), channel=str(channel.id))

    def names_bot(self, message: discord.Message) -> bool:
        named = {int(mention["id"]) for mention in _MENTION.finditer(message.content)}
        return bool(named & self._own_ids(message) or self._our_post_replied_to(message))

    async def message(self, message: discord.Message, channel: Any) -> Message:
        """Also notes the title for the thread that this message would open."""
        guild = getattr(channel, "guild", None)
        text = self._decode(_all_text(message), message, guild).strip()
        quotes = []
        if quoted := self._speech_replied_to(message):
            quoted_author = await self._directory.person(quoted.author, guild)
            quotes.append(Quote(author=quoted_author, text=self._decode(_all_text(quoted), message, guild)))
        thread = self.thread(message, channel)
        would_open_thread = thread.id == str(message.id) and not self._client.get_channel(message.id)
        if would_open_thread:
            self.titles[thread.id] = text
        return Message(
            thread=thread,
            id=id_of(channel.id, message.id),
            author=await self._directory.person(message.author, guild),
            text=text,
            at=message.created_at.timestamp(),
            names_bot=self.names_bot(message),
            opens_with_other=self._opens_with_other(message),
            has_earlier=isinstance(channel, discord.Thread) and message.id != channel.id,
            files=tuple(map(_attachment, message.attachments)),
            edited_at=message.edited_at.timestamp() if message.edited_at else None,
            quotes=tuple(quotes),
        )

    def _decode(self, text: str, message: discord.Message, guild: discord.Guild | None) -> str:
        """Names in place of mentions, and nothing in place of the bot's own."""
        own_ids = self._own_ids(message)

        def readable(mention: re.Match[str]) -> str:
            target_id = int(mention["id"])
            if target_id in own_ids:
                return ""
            if user := discord.utils.get(message.mentions, id=target_id):
                return f"@{user.display_name}"
            target = guild and (guild.get_role(target_id) or guild.get_channel_or_thread(target_id))
            return mention["sigil"][0] + target.name if target else mention[0]

        return _MENTION.sub(readable, text)

    def _opens_with_other(self, message: discord.Message) -> bool:
        quoted = self._speech_replied_to(message)
        if quoted and not quoted.author.bot and quoted.author != message.author:
            return True
        opening = _MENTION.match(message.content)
        if not opening or opening["sigil"] == "#":
            return False
        return int(opening["id"]) not in self._own_ids(message)

    def _own_ids(self, message: discord.Message) -> set[int]:
        """The bot, and the role of the same name that autocomplete offers beside it."""
        own_role = message.guild.self_role if message.guild else None
        return {own.id for own in (self._client.user, own_role) if own}

    def _our_post_replied_to(self, message: discord.Message) -> discord.Message | None:
        earlier = _replied_to(message)
        return earlier if earlier and earlier.author == self._client.user else None

    def _speech_replied_to(self, message: discord.Message) -> discord.Message | None:
        earlier = _replied_to(message)
        return earlier if earlier and self.is_spoken(earlier) else None


def _replied_to(message: discord.Message) -> discord.Message | None:
    """None also if the earlier message has been deleted."""
    earlier = message.reference.resolved if message.reference else None
    return earlier if isinstance(earlier, discord.Message) else None


def _all_text(message: discord.Message) -> str:
    lines = [message.content]
    for forwarded in message.message_snapshots:
        lines.append("> " + forwarded.content.replace("\n", "\n> "))
    if message.author.bot:  # a person's embeds are only link previews
        for embed in message.embeds:
            fields = [f"{field.name}: {field.value}" for field in embed.fields]
            lines += filter(None, [embed.author.name, embed.title, embed.description, *fields, embed.footer.text])
    return "\n".join(lines)


def _attachment(file: discord.Attachment) -> Attachment:
    return Attachment(name=file.filename, url=file.url, size=file.size, media_type=file.content_type or "")
