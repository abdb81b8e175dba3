"""Clicks, slash commands and the entry in a message's menu, as the engine's inputs; and the private replies to them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import discord

from adapters.discord import render
from adapters.discord.client import Client
from adapters.discord.ids import opens_threads, thread_of
from adapters.discord.reader import Reader
from bot.chat.adapter import Refused
from bot.chat.pages import paginate
from bot.core.inputs import Click, Input, Message, Person, Shortcut, SlashCommand
from bot.core.posts import Post


async def to_input(interaction: discord.Interaction, author: Person, client: Client, reader: Reader) -> Input:
    data: Any = interaction.data
    at = interaction.created_at.timestamp()
    if interaction.type is discord.InteractionType.component:
        return Click(action=data["custom_id"], author=author, at=at)
    if "target_id" in data:
        target = await _target(interaction, int(data["target_id"]), client, reader)
        return Shortcut(id=str(interaction.id), author=author, at=at, target=target)
    arguments = [str(option["value"]) for option in data.get("options", ())]
    here = thread_of(interaction.channel)
    return SlashCommand(
        id=str(interaction.id),
        channel=here.channel,
        thread=None if opens_threads(interaction.channel) else here,
        author=author,
        text=" ".join([data["name"], *arguments]),
        at=at,
        bot_is_present=_is_present(interaction),
    )


async def answer(interaction: discord.Interaction, reply: Post | None, guilds: Sequence[discord.Guild]) -> None:
    pages = paginate(reply, render.LIMITS, render.size) if reply else []
    for page in pages:
        arguments = render.message(page, guilds)
        if interaction.response.is_done():
            await interaction.followup.send(**arguments, ephemeral=True, suppress_embeds=True)
        else:
            await interaction.response.send_message(**arguments, ephemeral=True, suppress_embeds=True)
    if not interaction.response.is_done():
        await interaction.response.defer()  # acknowledges a click silently


def _is_present(interaction: discord.Interaction) -> bool:
    """Commands work in channels that the bot cannot see and, if a person has installed it, in their other DMs."""
    if interaction.guild_id is None:
        return not interaction.context.private_channel
    allowed = interaction.app_permissions
    is_in_a_thread = isinstance(interaction.channel, discord.Thread) or opens_threads(interaction.channel)
    return allowed.view_channel and (allowed.send_messages_in_threads if is_in_a_thread else allowed.send_messages)


async def _target(interaction: discord.Interaction, message_id: int, client: Client, reader: Reader) -> Message | None:
    if not _is_present(interaction) or interaction.channel_id is None:
        return None
    try:
        async with client.calling():
            message = await client.get_partial_messageable(interaction.channel_id).fetch_message(message_id)
    except Refused:
        return None
    target = await reader.message(message, interaction.channel)
    return replace(target, has_earlier=target.has_earlier or message.flags.has_thread)
