"""Reads back what was said, within bounds: a thread's past, and whatever a gap in the connection hid."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import discord

from adapters.discord.client import UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, DiscordRefused
from adapters.discord.gateway import Gateway
from bot.chat.adapter import Refused
from bot.core.inputs import Message, ThreadRef

log = logging.getLogger(__name__)

MOST_MESSAGES = 1000  # read from one channel or thread
_READERS = 8
_NEEDS = "View Channels, Read Message History"


async def recent(client: Gateway, channel_id: int, since: float) -> list[discord.Message]:
    """The newest messages from `since` on, oldest first. A thread that is yet to be made has none."""
    found = []
    try:
        channel = await client.reader.channel(channel_id)
        async with client.calling(_NEEDS):
            async for message in channel.history(limit=MOST_MESSAGES):
                if not _is_from(message.id, since):
                    break
                found.append(message)
    except DiscordRefused as error:
        if error.code != UNKNOWN_CHANNEL:
            raise
    if len(found) == MOST_MESSAGES:
        log.warning("Read only the newest %d messages of Discord channel %d.", MOST_MESSAGES, channel_id)
    return found[::-1]


async def starter(client: Gateway, thread: ThreadRef) -> discord.Message | None:
    """The message from which a thread grew. It shares the thread's id, and outside forums lies in the parent."""
    try:
        home = await client.reader.channel(int(thread.channel))
        if isinstance(home, discord.ForumChannel):
            home = await client.reader.channel(int(thread.id))
        async with client.calling(_NEEDS):
            message: discord.Message = await home.fetch_message(int(thread.id))
            return message
    except DiscordRefused as error:
        if error.code != UNKNOWN_MESSAGE:
            raise
        return None


async def history(client: Gateway, thread: ThreadRef, since: float) -> list[Message]:
    found = await recent(client, int(thread.id), since)
    has_starter = thread.id != thread.channel and _is_from(int(thread.id), since)
    if has_starter and (first := await starter(client, thread)) and first not in found[:1]:
        found.insert(0, first)
    return [await client.reader.message(each, each.channel) for each in found if client.reader.is_talk(each)]


async def missed(client: Gateway, since: float, known: Sequence[str]) -> list[Message]:
    reader, readers = client.reader, asyncio.Semaphore(_READERS)

    async def read(channel_id: int) -> list[discord.Message]:
        async with readers:
            with suppress(Refused):  # one closed channel must not hide the rest
                return await recent(client, channel_id, since)
            return []

    channels = await _stirred(client, since, known)
    batches = await asyncio.gather(*map(read, channels), return_exceptions=True)
    found: list[discord.Message] = []
    for batch in batches:
        if isinstance(batch, BaseException):
            raise batch
        found += filter(reader.is_talk, batch)
    messages, ours = [], set()
    for message in sorted(found, key=lambda message: message.id):
        thread = reader.thread(message, message.channel)
        if thread in ours or thread.direct or reader.names_bot(message) or await client.port.knows(thread):
            ours.add(thread)
            messages.append(await reader.message(message, message.channel))
    return messages


async def _stirred(client: Gateway, since: float, known: Sequence[str]) -> set[int]:
    """Channels that may have messages from `since` on. Discord lists neither DMs nor archived threads unasked."""
    stirred = set()
    channels: list[Any] = [each for guild in client.guilds for each in (*guild.channels, *guild.threads)]
    for channel_id in map(int, known):
        with suppress(Refused):
            channel = await client.reader.channel(channel_id)
            if isinstance(channel, discord.DMChannel):
                stirred.add(channel_id)
            elif isinstance(channel, discord.TextChannel | discord.ForumChannel):
                async with client.calling(_NEEDS):
                    channels += [thread async for thread in channel.archived_threads(limit=100)]
    return stirred | {
        channel.id
        for channel in channels
        if not isinstance(channel, discord.ForumChannel)
        and _is_from(getattr(channel, "last_message_id", None) or 0, since)
        and _may_read(channel)
    }


def _may_read(channel: Any) -> bool:
    """Asking anyway would count toward Discord's ban for too many refused requests."""
    home = channel.parent if isinstance(channel, discord.Thread) else channel
    return bool(home and home.permissions_for(home.guild.me).read_message_history)


def _is_from(snowflake: int, since: float) -> bool:
    return (snowflake >> 22) + discord.utils.DISCORD_EPOCH >= int(since * 1000)  # ids count whole milliseconds
