"""Discord's objects as the engine's inputs: who spoke, in which thread, and whether to the bot."""

import re
import time
from contextlib import suppress
from typing import Any, Generic, TypeVar

import discord

from adapters.discord.client import Client
from bot.core.inputs import Attachment, Message, Person, Quote, ThreadRef

_MENTION = re.compile(r"<(@[!&]?|#)([0-9]+)>")
_MEMBER_SECONDS = 60  # how long a lost role can still count where an event does not carry roles

K = TypeVar("K")
V = TypeVar("V")


class Recent(dict[K, V], Generic[K, V]):
    """A cache that forgets its oldest entries."""

    def __setitem__(self, key: K, value: V) -> None:
        super().__setitem__(key, value)
        if len(self) > 2000:
            del self[next(iter(self))]


def message_id(channel: int | str, message: int | str) -> str:
    return f"{channel}/{message}"


def emoji_text(emoji: object) -> str:
    return re.sub("[\ufe0f\U0001f3fb-\U0001f3ff]", "", str(emoji))


def opens_threads(channel: object) -> bool:
    """Whether each message here starts a conversation. Elsewhere the whole channel is one."""
    if not isinstance(channel, discord.TextChannel):
        return False
    may = channel.permissions_for(channel.guild.me)
    return may.create_public_threads and may.send_messages_in_threads


def thread_of(channel: Any) -> ThreadRef:
    parent = channel.parent_id if isinstance(channel, discord.Thread) else channel.id
    return ThreadRef("discord", str(channel.id), str(parent), isinstance(channel, discord.DMChannel))


def _all_text(message: discord.Message) -> str:
    lines = [message.content]
    lines += ["> " + forwarded.content.replace("\n", "\n> ") for forwarded in message.message_snapshots]
    for embed in message.embeds if message.author.bot else ():  # a person's embeds are only link previews
        fields = (f"{field.name}: {field.value}" for field in embed.fields)
        lines += filter(None, [embed.author.name, embed.title, embed.description, *fields, embed.footer.text])
    return "\n".join(lines)


class Reader:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._channels = Recent[int, Any]()
        self._members = Recent[tuple[int, int], tuple[float, discord.Member | None]]()
        self.titles = Recent[str, str]()  # of threads that are yet to be made

    async def channel(self, channel_id: int) -> Any:
        """Any kind of channel. discord.py's cache lacks DMs and archived threads."""
        if not (channel := self._client.get_channel(channel_id) or self._channels.get(channel_id)):
            async with self._client.calling():
                channel = self._channels[channel_id] = await self._client.fetch_channel(channel_id)
        return channel

    async def person(self, user: discord.User | discord.Member, guild: discord.Guild | None) -> Person:
        """With no `guild`, as in a DM, the person counts as what they are in all of the bot's servers."""
        if user.bot:
            return Person(str(user.id), user.display_name, member=False, bot=True)
        if isinstance(user, discord.Member):
            self._members[user.guild.id, user.id] = time.monotonic(), user
        found = [await self._member(each, user.id) for each in ([guild] if guild else self._client.guilds)]
        members = [member for member in found if member and not member.pending and not member.flags.guest]
        roles = tuple(str(role.id) for member in members for role in member.roles if not role.is_default())
        return Person(str(user.id), (members[0] if members else user).display_name, roles, member=bool(members))

    async def _member(self, guild: discord.Guild, user_id: int) -> discord.Member | None:
        at, member = self._members.get((guild.id, user_id), (None, None))
        if at is None or time.monotonic() - at > _MEMBER_SECONDS:
            member = None
            async with self._client.calling():
                with suppress(discord.NotFound):
                    member = await guild.fetch_member(user_id)
            self._members[guild.id, user_id] = time.monotonic(), member
        return member

    def is_talk(self, message: discord.Message) -> bool:
        """Whether someone else wrote it."""
        is_notice = message.is_system() or message.type is discord.MessageType.thread_starter_message
        return not is_notice and message.author != self._client.user

    def thread(self, message: discord.Message, channel: Any) -> ThreadRef:
        if not opens_threads(channel):
            return thread_of(channel)
        # Where a thread could not be made after all, the bot's posts are replies to the task; replies to those follow.
        ours = self._replied_to(message)
        root = ours.reference.message_id if ours and ours.reference else message.id
        return ThreadRef("discord", str(root), str(channel.id))

    def names_bot(self, message: discord.Message) -> bool:
        named = {int(id) for _, id in _MENTION.findall(message.content)}
        return bool(named & self._own_ids(message) or self._replied_to(message))

    async def message(self, message: discord.Message, channel: Any) -> Message:
        own = self._own_ids(message)
        guild = getattr(channel, "guild", None)

        def decode(mention: re.Match[str]) -> str:
            id = int(mention[2])
            if id in own:
                return ""
            if user := discord.utils.get(message.mentions, id=id):
                return f"@{user.display_name}"
            named = guild and (guild.get_role(id) or guild.get_channel_or_thread(id))
            return f"{mention[1][0]}{named.name}" if named else mention[0]

        text = _MENTION.sub(decode, _all_text(message)).strip()
        other = message.reference and message.reference.resolved
        quotes, to_colleague = [], False
        if isinstance(other, discord.Message) and self.is_talk(other):
            quotes.append(Quote(await self.person(other.author, guild), _MENTION.sub(decode, _all_text(other))))
            to_colleague = not other.author.bot and other.author != message.author
        opening = _MENTION.match(message.content)
        thread = self.thread(message, channel)
        if thread.id == str(message.id) and not self._client.get_channel(message.id):
            self.titles[thread.id] = text
        return Message(
            thread,
            message_id(channel.id, message.id),
            await self.person(message.author, guild),
            text,
            message.created_at.timestamp(),
            names_bot=self.names_bot(message),
            opens_with_other=to_colleague or bool(opening and opening[1] != "#" and int(opening[2]) not in own),
            has_earlier=isinstance(channel, discord.Thread) and message.id != channel.id,
            files=tuple(Attachment(a.filename, a.url, a.size, a.content_type or "") for a in message.attachments),
            edited_at=message.edited_at.timestamp() if message.edited_at else None,
            quotes=tuple(quotes),
        )

    def _own_ids(self, message: discord.Message) -> set[int]:
        """The bot, and the role of the same name that autocomplete offers beside it."""
        return {own.id for own in (self._client.user, message.guild and message.guild.self_role) if own}

    def _replied_to(self, message: discord.Message) -> discord.Message | None:
        """The bot's own message to which this one replies, if any."""
        earlier = message.reference and message.reference.resolved
        return earlier if isinstance(earlier, discord.Message) and earlier.author == self._client.user else None
