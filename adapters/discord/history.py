"""Reads back what was said, within bounds: a thread's past, and whatever a gap in the connection hid."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import discord

from adapters.discord.client import UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, Client, DiscordRefused
from adapters.discord.directory import Directory
from adapters.discord.ids import emoji_text, id_of, is_whole_channel, partial_message
from adapters.discord.reader import Reader
from bot.chat.adapter import Reading, Refused, Survey
from bot.core.inputs import Message, Person, Reaction, ThreadRef
from bot.core.posts import Emoji

log = logging.getLogger(__name__)

KnowsThread: TypeAlias = Callable[[ThreadRef], Awaitable[bool]]

_MAX_MESSAGES = 1000  # read from one channel or thread
_MAX_ARCHIVED_THREADS = 100  # of one channel
_MAX_REACTORS = 100  # with one emoji
_CHANNELS_AT_ONCE = 8
_TO_READ = "View Channels, Read Message History"


class History:
    def __init__(self, client: Client, directory: Directory, reader: Reader) -> None:
        self._client = client
        self._directory = directory
        self._reader = reader

    async def of_thread(self, thread: ThreadRef, since: float) -> list[Message]:
        return await self._spoken(await self._in_thread(thread, since), since, as_background=True)

    async def reread(self, thread: ThreadRef, since: float, watched: Sequence[str]) -> Reading:
        """Messages come with a count of their reactions, so only those that somebody has reacted to cost more."""
        in_thread = [each for each in map(self._partial, watched) if str(each.channel.id) == thread.id]
        found = await self._in_thread(thread, min([since, *(each.created_at.timestamp() for each in in_thread)]))
        by_id = {id_of(each.channel.id, each.id): each for each in found}
        reactions = {id: await self._reactions_on(by_id[id]) for id in watched if id in by_id}
        return Reading(await self._spoken(found, since, as_background=False), reactions)

    async def survey(self, since: float, known: Sequence[str], skip: Collection[str], knows: KnowsThread) -> Survey:
        active, quiet = await self._channels(since, known)
        active -= {int(id) for id in skip if id not in known}  # a thread, and not a channel that is one
        addressed: set[ThreadRef] = set()  # the engine may not know these yet, but will once it has the messages
        messages = []
        for message in await self._spoken_in(active, since):
            thread = self._reader.thread(message, message.channel)
            if thread in addressed or thread.direct or self._reader.names_bot(message) or await knows(thread):
                addressed.add(thread)
                messages.append(await self._reader.message(message, message.channel))
        return Survey(messages, covered={str(id) for id in active | quiet})

    async def reactions(self, message_id: str) -> list[Reaction]:
        async with self._client.calling(_TO_READ):
            message = await self._partial(message_id).fetch()
        return await self._reactions_on(message)

    def _partial(self, message_id: str) -> discord.PartialMessage:
        return partial_message(self._client, message_id)

    async def _in_thread(self, thread: ThreadRef, since: float) -> list[discord.Message]:
        found = await self.recent(int(thread.id), since)
        if not is_whole_channel(thread) and _made_since(int(thread.id), since):
            starter = await self.starter(thread)
            if starter and starter not in found[:1]:
                found.insert(0, starter)
        return found

    async def _spoken(self, found: Sequence[discord.Message], since: float, *, as_background: bool) -> list[Message]:
        new = [each for each in found if self._reader.is_spoken(each) and _made_since(each.id, since)]
        return [await self._reader.message(each, each.channel, as_background=as_background) for each in new]

    async def _reactions_on(self, message: discord.Message) -> list[Reaction]:
        channel = await self._directory.channel(message.channel.id)
        guild = getattr(channel, "guild", None)
        found = []
        for user, emoji in await self._reactors(message):
            author = await self._directory.person(user, guild)
            # Discord does not say when a reaction was added.
            found.append(Reaction(id_of(channel.id, message.id), author=author, emoji=emoji, at=time.time()))
        if any(each.me and emoji_text(each.emoji) == Emoji.STOP for each in message.reactions):
            ours = Person("", "", bot=True)
            found.append(Reaction(id_of(channel.id, message.id), ours, Emoji.STOP, at=time.time(), is_ours=True))
        return found

    async def recent(self, channel_id: int, since: float) -> list[discord.Message]:
        """The newest messages from `since` on, oldest first. A thread that is yet to be made has none."""
        newest_first = []
        try:
            channel = await self._directory.channel(channel_id)
            async with self._client.calling(_TO_READ):
                async for message in channel.history(limit=_MAX_MESSAGES):
                    if not _made_since(message.id, since):
                        break
                    newest_first.append(message)
        except DiscordRefused as error:
            if error.code != UNKNOWN_CHANNEL:
                raise
        if len(newest_first) == _MAX_MESSAGES:
            log.warning("Read only the newest %d messages of Discord channel %d.", _MAX_MESSAGES, channel_id)
        return newest_first[::-1]

    async def starter(self, thread: ThreadRef) -> discord.Message | None:
        """The message from which a thread grew. It shares the thread's id, and outside forums lies in the parent."""
        try:
            channel = await self._directory.channel(int(thread.channel))
            if isinstance(channel, discord.ForumChannel):
                channel = await self._directory.channel(int(thread.id))
            async with self._client.calling(_TO_READ):
                message: discord.Message = await channel.fetch_message(int(thread.id))
        except DiscordRefused as error:
            if error.code != UNKNOWN_MESSAGE:
                raise
            return None
        return message

    async def _reactors(self, message: discord.Message) -> list[tuple[discord.User | discord.Member, str]]:
        """Everyone but the bot who has reacted with a standard emoji, and that emoji."""
        found = []
        async with self._client.calling(_TO_READ):
            for reaction in message.reactions:
                is_only_ours = reaction.me and reaction.count == 1
                if is_only_ours or reaction.is_custom_emoji():
                    continue
                async for user in reaction.users(limit=min(reaction.count, _MAX_REACTORS)):
                    if user != self._client.user:
                        found.append((user, emoji_text(reaction.emoji)))
        return found

    async def _spoken_in(self, channel_ids: Iterable[int], since: float) -> list[discord.Message]:
        """Oldest first, across all the channels."""
        slots = asyncio.Semaphore(_CHANNELS_AT_ONCE)

        async def read(channel_id: int) -> list[discord.Message]:
            try:
                async with slots:
                    return await self.recent(channel_id, since)
            except Refused:  # one closed channel must not hide the rest
                return []

        found: list[discord.Message] = []
        # Failures are collected first, so that no read is left running behind one.
        for batch in await asyncio.gather(*map(read, channel_ids), return_exceptions=True):
            if isinstance(batch, BaseException):
                raise batch
            found += filter(self._reader.is_spoken, batch)
        return sorted(found, key=lambda message: message.id)

    async def _channels(self, since: float, known: Sequence[str]) -> tuple[set[int], set[int]]:
        """Those that may have messages from `since` on, and those that have none.

        Discord lists neither DMs nor archived threads unasked.
        """
        active = set()
        candidates: list[Any] = []
        for guild in self._client.guilds:
            candidates += [*guild.channels, *guild.threads]
        for channel_id in map(int, known):
            with suppress(Refused):
                channel = await self._directory.channel(channel_id)
                if isinstance(channel, discord.DMChannel):
                    active.add(channel_id)
                elif isinstance(channel, discord.TextChannel | discord.ForumChannel):
                    async with self._client.calling(_TO_READ):
                        candidates += [each async for each in channel.archived_threads(limit=_MAX_ARCHIVED_THREADS)]
        active.update(channel.id for channel in candidates if _has_news(channel, since) and _may_read(channel))
        return active, {channel.id for channel in candidates} - active


def _has_news(channel: Any, since: float) -> bool:
    if isinstance(channel, discord.ForumChannel):  # it holds only threads
        return False
    last_message_id = getattr(channel, "last_message_id", None)
    return _made_since(last_message_id or 0, since)


def _may_read(channel: Any) -> bool:
    """Asking anyway would count toward Discord's ban for too many refused requests."""
    if isinstance(channel, discord.Thread):
        channel = channel.parent
    return bool(channel and channel.permissions_for(channel.guild.me).read_message_history)


def _made_since(snowflake: int, since: float) -> bool:
    """An id holds its time in whole milliseconds, so `since` is rounded down to one."""
    made_at = discord.utils.snowflake_time(snowflake).timestamp()
    return round(made_at * 1000) >= int(since * 1000)
