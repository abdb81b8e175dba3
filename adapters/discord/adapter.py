"""The Discord adapter: owns the connection, and hands each call to the part that makes it."""

import asyncio
import logging
from collections.abc import Collection, Sequence
from typing import BinaryIO

from adapters.discord import files, links, render
from adapters.discord.client import FIRST_PAUSE
from adapters.discord.config import DiscordConfig
from adapters.discord.gateway import Gateway
from adapters.discord.history import History
from adapters.discord.ids import is_snowflake, partial_message
from adapters.discord.links import may_recall
from adapters.discord.outbound import Outbound
from bot.chat.adapter import Activity, Adapter, Port, RateLimited, Reading, Sent, Survey, Unreachable
from bot.chat.lifetime import Lifetime
from bot.core.inputs import Attachment, Message, Person, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post

log = logging.getLogger(__name__)


class DiscordAdapter(Adapter):
    name = "discord"
    limits = render.LIMITS

    def __init__(self, config: DiscordConfig) -> None:
        self._config = config
        self._lifetime = Lifetime("Discord")
        self._use_new_client(pause=FIRST_PAUSE)

    async def run(self, port: Port) -> None:
        try:
            await self._sign_in()
            self.client.port = port
            await self.client.stay_connected()
        finally:
            self._lifetime.end()
            await self.client.close()

    def size(self, block: Block) -> int:
        return render.size(block)

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        async with self._lifetime.call():
            return await self._outbound.send(thread, post, key)

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        async with self._lifetime.call():
            return await self._outbound.open_thread(channel, post, key)

    def thread_under(self, message_id: str) -> str:
        return str(partial_message(self.client, message_id).id)

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        async with self._lifetime.call():
            return await self._outbound.find(thread, post, key, since)

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        async with self._lifetime.call():
            await self._outbound.edit(message_id, post)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        async with self._lifetime.call():
            await self._outbound.react(message_id, emoji)

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        async with self._lifetime.call():
            await self._outbound.delete(message_id)

    async def whisper(self, message: Message, text: str) -> None:
        async with self._lifetime.call():
            await self._outbound.whisper(message, text)

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        if activity == "working":  # typing cannot be ended, but lapses
            async with self._lifetime.call():
                await self._outbound.show_typing(thread)

    async def current(self, person: Person, thread: ThreadRef) -> Person:
        if not is_snowflake(person.id):
            return person
        async with self._lifetime.call():
            if not self.client.online:  # with no servers in the cache, everyone would seem to have left
                raise Unreachable("Discord is not connected, so its servers are not known.")
            return await self._directory.current(person, thread)

    async def may_read(self, person: Person, thread: ThreadRef) -> bool:
        if thread.direct:
            return False
        async with self._lifetime.call():
            place = await self._directory.channel(int(thread.id))
            return links.may_read(place, await self._directory.member(place.guild, int(person.id)))

    def link_to(self, thread: ThreadRef) -> str:
        if thread.direct:
            return f"https://discord.com/channels/@me/{thread.id}"
        guild = getattr(self.client.get_channel(int(thread.channel)), "guild", None)
        return f"https://discord.com/channels/{guild.id}/{thread.id}" if guild else ""

    async def may_recall(self, thread: ThreadRef, here: ThreadRef) -> bool:
        async with self._lifetime.call():
            source = await self._directory.channel(int(thread.id))
            return may_recall(source, is_in_same_channel=thread.channel == here.channel)

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        async with self._lifetime.call():
            return await self._history.of_thread(thread, since)

    async def reread(self, thread: ThreadRef, since: float, watched: Sequence[str]) -> Reading:
        async with self._lifetime.call():
            return await self._history.reread(thread, since, watched)

    async def survey(self, since: float, channels: Sequence[str], skip: Collection[str] = ()) -> Survey:
        async with self._lifetime.call():
            return await self._history.survey(since, channels, skip, knows=self.client.knows)

    async def reactions(self, message_id: str) -> list[Reaction]:
        async with self._lifetime.call():
            return await self._history.reactions(message_id)

    async def download_to(self, file: Attachment, into: BinaryIO) -> None:
        async with self._lifetime.call():
            await files.download(file, into, self._config.api_url)

    async def files_of(self, sent: Sent) -> list[Attachment]:
        async with self._lifetime.call():
            return await self._outbound.files_of(sent)

    async def _sign_in(self) -> None:
        """Tries until Discord answers. discord.py cannot log in again once closed, so each try has its own client."""
        failures = 0
        while True:
            try:
                await self.client.sign_in()
                return
            except (Unreachable, RateLimited) as error:
                log.warning("%s Trying again.", error)
            await self.client.close()
            self._use_new_client(pause=self.client.pause)
            await asyncio.sleep(self.client.backoff(failures))
            failures += 1

    def _use_new_client(self, pause: float) -> None:
        client = Gateway(self._config, pause)
        self.client = client
        self._directory = client.directory
        self._history = History(client, client.directory, client.reader)
        self._outbound = Outbound(
            client=client, directory=client.directory, reader=client.reader, history=self._history
        )
