"""Feeds gateway events to the engine, each thread's in order. Whatever cannot be stored is marked as a gap."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager
from datetime import datetime
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import discord

from adapters.discord import interactions
from adapters.discord.client import Client
from adapters.discord.commands import SlashCommands
from adapters.discord.config import DiscordConfig
from adapters.discord.content import Content
from adapters.discord.directory import Directory
from adapters.discord.ids import emoji_text, id_of, opens_threads
from adapters.discord.reader import Reader
from bot.chat.adapter import Port
from bot.chat.cache import Cache
from bot.core.errors import SteerbotError
from bot.core.inputs import Closure, Deletion, Previews, Reaction, ThreadRef
from bot.core.posts import Post, notice

log = logging.getLogger(__name__)
T = TypeVar("T")


class Gateway(Client):
    port: Port  # set before it connects
    commands: SlashCommands  # set when it has signed in
    defer_after = 1.5  # seconds, of the 3 that Discord allows for a first response

    def __init__(self, config: DiscordConfig, pause: float) -> None:
        super().__init__(config, pause)
        self.directory = Directory(self)
        self.reader = Reader(self, self.directory, Content(config.api_url))
        self.online = False  # events are flowing, and the servers have arrived
        self._socket_is_open = False
        self._commands_are_registered = False
        self._gap_is_reported = False
        self._has_lost_events = False  # since the engine was last told to catch up
        self._storing: set[asyncio.Task[Any]] = set()  # handlers of events
        self._awaited_guilds: set[int] = set()
        self._thread_locks = WeakValueDictionary[int, asyncio.Lock]()
        self._edit_times = Cache[int, datetime | None]()  # by message
        self._tasks: set[asyncio.Task[Any]] = set()

    async def setup_hook(self) -> None:
        self.commands = SlashCommands(self)
        await super().setup_hook()

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        try:
            await asyncio.gather(*self._tasks, return_exceptions=True)
        finally:
            await super().close()

    async def knows(self, thread: ThreadRef) -> bool:
        return await self.port.knows(thread)

    async def on_connect(self) -> None:
        self._socket_is_open = True
        self._has_lost_events = True  # a new session replays nothing
        # `on_ready` comes 2 s after the last server has arrived, so they are counted here instead.
        self._awaited_guilds = {guild.id for guild in self.guilds if guild.unavailable}
        if not self._awaited_guilds:
            self._go_online()

    async def on_guild_available(self, guild: discord.Guild) -> None:
        if guild.id not in self._awaited_guilds:
            return
        self._awaited_guilds.remove(guild.id)
        # If the bot is online already, the server is back from an outage, and the engine has to catch up on it.
        self._has_lost_events = True
        if self.online or not self._awaited_guilds:
            self._go_online()

    async def on_guild_unavailable(self, guild: discord.Guild) -> None:
        self._awaited_guilds.add(guild.id)

    async def on_ready(self) -> None:
        """discord.py has given up on any server that is still missing."""
        if self._socket_is_open and not self.online:
            self._go_online()

    async def on_resumed(self) -> None:
        """Discord has replayed what was missed, so once that is stored there is nothing to catch up on."""
        self._socket_is_open = True
        if self._storing:
            await asyncio.wait(self._storing)
        if not self._socket_is_open:
            return
        if self._has_lost_events:
            self._go_online()
        else:
            self.online = True
            self.port.resumed()

    async def on_disconnect(self) -> None:
        self._socket_is_open = False
        self.online = False
        self.port.disconnected()

    async def on_message(self, message: discord.Message) -> None:
        self.port.heard("post" if message.author == self.user else None)
        await self._submit_message(message)

    async def _submit_message(self, message: discord.Message, *, previews_only: bool = False) -> None:
        if not self.reader.is_spoken(message):
            return
        async with self._handling(message.channel.id, message.id):
            channel = await self.directory.channel(message.channel.id) if message.guild else message.channel
            thread = self.reader.thread(message, channel)
            if thread.direct or self.reader.names_bot(message) or await self.knows(thread):
                read = await self.reader.message(message, channel, as_background=previews_only)
                await self.port.submit(Previews(read.id, read.quotes) if previews_only else read)

    async def on_raw_message_edit(self, event: discord.RawMessageUpdateEvent) -> None:
        message = event.message
        self.port.heard("edit" if message.author == self.user else None)
        # Previews, pins and new threads update a message too, but leave its edit time alone.
        was_edited = message.edited_at != self._edit_times.get(message.id)
        if was_edited and self.reader.is_spoken(message):
            self._edit_times[message.id] = message.edited_at
            await self._submit_message(message)
        elif message.embeds:
            await self._submit_message(message, previews_only=True)

    async def on_guild_channel_delete(self, channel: discord.abc.GuildChannel) -> None:
        await self._submit_closure(Closure(str(channel.id), "The channel was deleted."))

    async def on_raw_thread_delete(self, event: discord.RawThreadDeleteEvent) -> None:
        await self._submit_closure(Closure(str(event.parent_id), "The thread was deleted.", str(event.thread_id)))

    async def on_thread_update(self, before: discord.Thread, after: discord.Thread) -> None:
        if after.locked and not before.locked:
            await self._submit_closure(Closure(str(after.parent_id), "The thread was locked.", str(after.id)))

    async def on_guild_remove(self, guild: discord.Guild) -> None:
        for channel in guild.channels:
            await self._submit_closure(Closure(str(channel.id), "I was removed from the server."))

    async def _submit_closure(self, closure: Closure) -> None:
        async with self._handling(int(closure.thread_id or closure.channel), 0):
            await self.port.submit(closure)

    async def on_raw_message_delete(self, event: discord.RawMessageDeleteEvent) -> None:
        await self._submit_deletion(event.channel_id, event.message_id)

    async def on_raw_bulk_message_delete(self, event: discord.RawBulkMessageDeleteEvent) -> None:
        for message_id in sorted(event.message_ids):
            await self._submit_deletion(event.channel_id, message_id)

    async def on_raw_reaction_add(self, event: discord.RawReactionActionEvent) -> None:
        is_ours = self.user is not None and event.user_id == self.user.id
        self.port.heard("reaction" if is_ours else None)
        if is_ours or event.emoji.is_custom_emoji():
            return
        received = time.time()
        async with self._handling(event.channel_id, event.message_id):
            async with self.calling():
                user = event.member or self.get_user(event.user_id) or await self.fetch_user(event.user_id)
            guild = self.get_guild(event.guild_id) if event.guild_id else None
            reaction = Reaction(
                message_id=id_of(event.channel_id, event.message_id),
                author=await self.directory.person(user, guild),
                emoji=emoji_text(event.emoji),
                at=received,
            )
            await self.port.submit(reaction)

    async def on_interaction(self, interaction: discord.Interaction) -> None:
        is_click = interaction.type is discord.InteractionType.component
        is_command = interaction.type is discord.InteractionType.application_command
        if not is_click and not is_command:
            return
        submitting = self._spawn(self._submit_interaction(interaction))
        await asyncio.wait([submitting], timeout=self.defer_after)
        try:
            async with self.calling():
                if not submitting.done():
                    await interaction.response.defer(ephemeral=True)
                reply = await asyncio.shield(submitting)
                if reply is None and is_command:  # Discord shows a command that gets no reply as failed
                    reply = notice("Received.")
                await interactions.answer(interaction, reply, self.guilds)
        except SteerbotError as error:
            log.warning("Could not answer a click or a command. %s", error)

    async def _submit_interaction(self, interaction: discord.Interaction) -> Post | None:
        async with self._handling(interaction.channel_id or 0, interaction.id):
            author = await self.directory.person(interaction.user, interaction.guild)
            return await self.port.submit(await interactions.to_input(interaction, author, self, self.reader))
        return notice("That could not be saved. Try again.")  # `_handling` has swallowed an error

    async def _submit_deletion(self, channel_id: int, message_id: int) -> None:
        async with self._handling(channel_id, message_id):
            await self.port.submit(Deletion(id_of(channel_id, message_id)))

    @asynccontextmanager
    async def _handling(self, channel_id: int, message_id: int) -> AsyncIterator[None]:
        """Waits for the thread's earlier events, and turns a failure into a gap.

        Handlers start in the order of their events, so that order holds if each enters this before its first wait.
        """
        task = asyncio.current_task()
        assert task
        self._cancel_on_close(task)
        self._storing.add(task)
        task.add_done_callback(self._storing.discard)
        thread_id = message_id if opens_threads(self.get_channel(channel_id)) else channel_id
        async with self._thread_locks.setdefault(thread_id, asyncio.Lock()):
            try:
                yield
            except Exception as error:
                log.error("An event was not stored: %s", error, exc_info=not isinstance(error, SteerbotError))
                self._report_gap()

    def _report_gap(self) -> None:
        """Discord never sends an event twice, so the engine has to catch up, which it does on each reconnection."""
        self._has_lost_events = True
        if not self._gap_is_reported:
            self._gap_is_reported = True
            self.port.disconnected()
            self._spawn(self._end_gap())

    async def _end_gap(self) -> None:
        await asyncio.sleep(self.pause)
        self._gap_is_reported = False
        if self.online:
            self._go_online()

    def _go_online(self) -> None:
        self.online = True
        self._has_lost_events = False
        self.port.connected()
        if not self._commands_are_registered:
            self._spawn(self._register_commands())

    async def _register_commands(self) -> None:
        try:
            await self.commands.register()
            self._commands_are_registered = True
        except SteerbotError as error:
            log.warning("Slash commands are not registered; typed ones such as !stop still work. %s", error)

    def _spawn(self, work: Coroutine[Any, Any, T]) -> asyncio.Task[T]:
        task = asyncio.create_task(work)
        self._cancel_on_close(task)
        return task

    def _cancel_on_close(self, task: asyncio.Task[Any]) -> None:
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
