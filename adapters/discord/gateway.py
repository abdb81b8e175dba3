"""Feeds gateway events to the engine, each thread's in order. Whatever cannot be stored is marked as a gap."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

import discord

from adapters.discord import render
from adapters.discord.app import Access
from adapters.discord.client import Client
from adapters.discord.reader import Reader, Recent, emoji_text, message_id, opens_threads, thread_of
from bot.chat.adapter import Port
from bot.chat.pages import paginate
from bot.core.errors import SteerbotError
from bot.core.inputs import Click, Deletion, Reaction, SlashCommand
from bot.core.posts import Post, notice

log = logging.getLogger(__name__)


class Gateway(Client):
    port: Port
    defer_after = 1.5  # seconds, of the 3 that Discord allows for a first response

    def __init__(self, access: Access) -> None:
        super().__init__(access)
        self.reader = Reader(self)
        self._turns = WeakValueDictionary[int, asyncio.Lock]()
        self._edits = Recent[int, object]()
        self._tasks: set[asyncio.Task[Any]] = set()
        self._awaited_guilds: set[int] = set()
        self._online = self._synced = self._recovering = False

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        await super().close()

    async def on_connect(self) -> None:
        # `on_ready` comes 2 s after the last server has arrived, so they are counted here instead.
        self._awaited_guilds = {guild.id for guild in self.guilds if guild.unavailable}
        if not self._awaited_guilds:
            self._go_online()

    async def on_guild_available(self, guild: discord.Guild) -> None:
        if guild.id in self._awaited_guilds:
            self._awaited_guilds.remove(guild.id)
            if self._online or not self._awaited_guilds:
                self._go_online()

    async def on_guild_unavailable(self, guild: discord.Guild) -> None:
        self._awaited_guilds.add(guild.id)

    async def on_ready(self) -> None:
        if not self._online and self.ws and self.ws.open:
            self._go_online()

    async def on_resumed(self) -> None:
        self._go_online()

    async def on_disconnect(self) -> None:
        self._online = False
        self.port.disconnected()

    async def on_message(self, message: discord.Message) -> None:
        if not self.reader.is_talk(message):
            return
        async with self._turn(message.channel.id, message.id):
            channel = await self.reader.channel(message.channel.id) if message.guild else message.channel
            thread = self.reader.thread(message, channel)
            if thread.direct or self.reader.names_bot(message) or await self.port.knows(thread):
                await self.port.submit(await self.reader.message(message, channel))

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        # Previews, pins and new threads update a message too, but leave its edit time alone.
        if event.message.edited_at != self._edits.get(event.message_id) and self.reader.is_talk(event.message):
            self._edits[event.message_id] = event.message.edited_at
            await self.on_message(event.message)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._deleted(event.channel_id, event.message_id)

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        for deleted in sorted(event.message_ids):
            await self._deleted(event.channel_id, deleted)

    async def on_raw_reaction_add(self, event: discord.RawReactionActionEvent) -> None:
        if event.emoji.id or (self.user and event.user_id == self.user.id):
            return
        at = time.time()
        async with self._turn(event.channel_id, event.message_id):
            async with self.calling():
                user = event.member or self.get_user(event.user_id) or await self.fetch_user(event.user_id)
            author = await self.reader.person(user, self.get_guild(event.guild_id or 0))
            target = message_id(event.channel_id, event.message_id)
            await self.port.submit(Reaction(target, author, emoji_text(event.emoji), at))

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        is_click = interaction.type is discord.InteractionType.component
        if not is_click and interaction.type is not discord.InteractionType.application_command:
            return
        submitted = self._spawn(self._submit_interaction(interaction, is_click))
        await asyncio.wait([submitted], timeout=self.defer_after)
        try:
            async with self.calling():
                if not submitted.done():
                    await interaction.response.defer(ephemeral=True)
                # A click can be acknowledged silently; a command that gets no reply is shown as failed.
                reply = await asyncio.shield(submitted) or (Post("notice") if is_click else notice("Received."))
                for page in paginate(reply, render.LIMITS, render.size):
                    send = (
                        interaction.followup.send
                        if interaction.response.is_done()
                        else interaction.response.send_message
                    )
                    await send(**render.message(page, self.guilds), ephemeral=True, suppress_embeds=True)
                if not interaction.response.is_done():
                    await interaction.response.defer()
        except SteerbotError as error:
            log.warning("Could not answer a click or a command. %s", error)

    async def _submit_interaction(self, interaction: discord.Interaction, is_click: bool) -> Post | None:
        data: Any = interaction.data
        at = interaction.created_at.timestamp()
        async with self._turn(interaction.channel_id or 0, interaction.id):
            author = await self.reader.person(interaction.user, interaction.guild)
            if is_click:
                return await self.port.submit(Click(data["custom_id"], author, at))
            here = thread_of(interaction.channel)
            thread = None if opens_threads(interaction.channel) else here
            text = " ".join([data["name"], *(str(option["value"]) for option in data.get("options", ()))])
            return await self.port.submit(SlashCommand(str(interaction.id), here.channel, thread, author, text, at))
        return notice("That could not be saved. Try again.")

    async def _deleted(self, channel: int, message: int) -> None:
        async with self._turn(channel, message):
            await self.port.submit(Deletion(message_id(channel, message)))

    @asynccontextmanager
    async def _turn(self, channel: int, message: int) -> AsyncIterator[None]:
        """Handlers start in the order of their events, and each enters this before its first wait."""
        task = asyncio.current_task()
        assert task
        self._own(task)
        key = message if opens_threads(self.get_channel(channel)) else channel
        async with self._turns.setdefault(key, asyncio.Lock()):
            try:
                yield
            except Exception as error:
                log.error("An event was not stored: %s", error, exc_info=not isinstance(error, SteerbotError))
                if not self._recovering:  # Discord never sends an event twice, so the engine has to catch up
                    self._recovering = True
                    self.port.disconnected()
                    self._spawn(self._recover())

    async def _recover(self) -> None:
        await asyncio.sleep(self.pause)
        self._recovering = False
        if self._online:
            self.port.connected()

    def _go_online(self) -> None:
        self._online = True
        self.port.connected()
        if not self._synced:
            self._spawn(self._sync())

    async def _sync(self) -> None:
        try:
            await self.sync_commands()
            self._synced = True
        except SteerbotError as error:
            log.warning("Slash commands are not registered; typed ones such as !stop still work. %s", error)

    def _spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        return self._own(asyncio.create_task(work))

    def _own(self, task: asyncio.Task[Any]) -> asyncio.Task[Any]:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task
