"""The engine's ids for Discord's messages and threads.

A message's id is `channel/message`. A thread has the id of the message from which it grew, even before it is made.
Where there are no threads, the whole channel is one.
"""

import re
from typing import Any

import discord

from bot.core.inputs import ThreadRef

_SNOWFLAKE = re.compile(r"[0-9]{15,20}")
_EMOJI_MODIFIERS = re.compile("[\ufe0f\U0001f3fb-\U0001f3ff]")  # the variation selector and skin tones


def is_snowflake(text: str) -> bool:
    """Whether Discord could have given this id to a person or a role."""
    return bool(_SNOWFLAKE.fullmatch(text))


def id_of(channel: int | str, message: int | str) -> str:
    return f"{channel}/{message}"


def partial_message(client: discord.Client, message_id: str) -> discord.PartialMessage:
    """Enough to act on a message without fetching it."""
    channel, message = message_id.split("/")
    return client.get_partial_messageable(int(channel)).get_partial_message(int(message))


def thread_of(channel: Any) -> ThreadRef:
    parent_id = channel.parent_id if isinstance(channel, discord.Thread) else channel.id
    direct = isinstance(channel, discord.DMChannel)
    return ThreadRef(platform="discord", id=str(channel.id), channel=str(parent_id), direct=direct)


def is_whole_channel(thread: ThreadRef) -> bool:
    return thread.id == thread.channel


def opens_threads(channel: object) -> bool:
    """Whether each message here starts a conversation."""
    if not isinstance(channel, discord.TextChannel):
        return False
    permissions = channel.permissions_for(channel.guild.me)
    return permissions.create_public_threads and permissions.send_messages_in_threads


def emoji_text(emoji: object) -> str:
    return _EMOJI_MODIFIERS.sub("", str(emoji))
