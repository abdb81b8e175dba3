"""Discord's messages as the engine's: who spoke, in which thread, and whether to the bot."""

import re
from dataclasses import replace
from functools import partial
from typing import Any

import discord

from adapters.discord.client import Client
from adapters.discord.content import Content, previews
from adapters.discord.directory import Directory
from adapters.discord.ids import id_of, opens_threads, thread_of
from adapters.discord.links import Link, links_in, may_all_read
from bot.chat import links
from bot.chat.cache import Cache
from bot.core.inputs import PREVIEW, Message, Quote, ThreadRef
from bot.core.titles import title_of

_MENTION = re.compile(r"<(?P<sigil>@[!&]?|#)(?P<id>[0-9]+)>")


class Reader:
    def __init__(self, client: Client, directory: Directory, content: Content) -> None:
        self._client = client
        self._directory = directory
        self._content = content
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

    async def message(self, message: discord.Message, channel: Any, *, as_background: bool = False) -> Message:
        """Also notes the title for the thread that this would open. `as_background`, it costs no other message."""
        read = await self._alone(message, channel)
        quotes = list(read.quotes)
        unreadable = list(read.unreadable)
        if not as_background:
            if earlier := self._speech_replied_to(message):
                quotes += await self._quotes_of(earlier, channel)
            follow = partial(self._follow, sender=message.author, here=channel)
            quotes += await links.follow_all(links_in(message.content), follow, unreadable)
        read = replace(read, quotes=tuple(quotes), unreadable=tuple(unreadable))
        would_open_thread = read.thread.id == str(message.id) and not self._client.get_channel(message.id)
        if would_open_thread:
            self.titles[read.thread.id] = title_of(read)
        return read

    async def _alone(self, message: discord.Message, channel: Any) -> Message:
        guild = getattr(channel, "guild", None)
        author = await self._directory.person(message.author, guild)
        content = self._content
        walk = content.new_walk()
        text = message.content
        beside = content.beside_text(walk, message)
        quotes = []
        if author.bot:
            text = f"{text}\n{beside}"
        elif beside:  # apart, so that a command stays one
            quotes.append(Quote(author, beside))
        for forwarded in message.message_snapshots:  # Discord does not say whose it was
            with walk.apart() as (files, unreadable):
                parts = [forwarded.content, content.beside_text(walk, forwarded), *previews(forwarded)]
            words = "\n".join(filter(None, ["(forwarded)", *parts]))
            quotes.append(Quote(author, self._decode(words, message, guild), tuple(files), tuple(unreadable)))
        quotes += [Quote(PREVIEW, words) for words in previews(message)]
        return Message(
            thread=self.thread(message, channel),
            id=id_of(channel.id, message.id),
            author=author,
            text=self._decode(text, message, guild).strip(),
            at=message.created_at.timestamp(),
            names_bot=self.names_bot(message),
            opens_with_other=self._opens_with_other(message),
            has_earlier=isinstance(channel, discord.Thread) and message.id != channel.id,
            files=tuple(walk.files),
            edited_at=message.edited_at.timestamp() if message.edited_at else None,
            quotes=tuple(quotes),
            unreadable=tuple(walk.unreadable),
        )

    async def _quotes_of(self, message: discord.Message, channel: Any) -> list[Quote]:
        return list((await self._alone(message, channel)).as_quotes())

    async def _follow(self, link: Link, *, sender: Any, here: Any) -> list[Quote] | None:
        source = await self._directory.channel(link.channel)
        guild = self._client.get_guild(source.guild.id) if getattr(source, "guild", None) else None
        member = await self._directory.member(guild, sender.id) if guild else None
        if not may_all_read(source, here=here, sender=member):
            return None
        async with self._client.calling():
            linked = await self._client.get_partial_messageable(link.channel).fetch_message(link.message)
        return await self._quotes_of(linked, source)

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
