"""The Discord adapter: everything that the bot does on Discord."""

import asyncio
import io
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import aiohttp
import discord
from yarl import URL

from adapters.discord import history, render
from adapters.discord.app import Access
from adapters.discord.client import ARCHIVED, THREAD_EXISTS, UNKNOWN_CHANNEL, UNKNOWN_MESSAGE, DiscordRefused
from adapters.discord.gateway import Gateway
from adapters.discord.reader import Recent, emoji_text, message_id
from bot.chat.adapter import Adapter, Port, Refused, Sent, Unreachable
from bot.core.inputs import MAX_FILE_BYTES, Attachment, Message, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post, Upload, notice

_FILE_HOSTS = ("https://cdn.discordapp.com", "https://media.discordapp.net")
_TO_SEND = "View Channels, Send Messages, Send Messages in Threads"


class DiscordAdapter(Adapter):
    name = "discord"
    limits = render.LIMITS

    def __init__(self, access: Access) -> None:
        self.client = Gateway(access)
        self._keys = Recent[int, str]()  # of the messages sent, which `find` must not take for a later twin

    async def run(self, port: Port) -> None:
        self.client.port = port
        async with self.client:
            await self.client.stay_connected()

    def size(self, block: Block) -> int:
        return render.size(block)

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        has_thread = thread.id not in self.client.reader.titles or await self._open(thread)
        if has_thread:
            try:
                return await self._post(int(thread.id), post, key)
            except DiscordRefused as error:
                if error.code != UNKNOWN_CHANNEL or thread.id == thread.channel:
                    raise
            if await self._open(thread):
                return await self._post(int(thread.id), post, key)
        return await self._post(int(thread.channel), post, key, reply_to=message_id(thread.channel, thread.id))

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        if not channel.isdecimal():
            raise Refused(f"{channel} is not a Discord channel's id, which is a number.")
        sent = await self._post(int(channel), post, key)
        thread = ThreadRef(self.name, sent.id.partition("/")[2], channel)
        self.client.reader.titles[thread.id] = post.blocks[0].text  # the next send makes the thread
        return thread

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        """History seldom carries nonces, so a post is recognised by what it holds."""
        candidates = await history.recent(self.client, int(thread.id), since)
        if not candidates and thread.id != thread.channel:
            nearby = await history.recent(self.client, int(thread.channel), since)
            candidates = [each for each in nearby if each.reference and str(each.reference.message_id) == thread.id]
        content = render.message(post, self.client.guilds)["content"]
        sizes = [len(await _read(post.file))] if post.file else []
        wanted = [button.action for button in post.buttons]
        for message in candidates:
            rows = [row for row in message.components if isinstance(row, discord.ActionRow)]
            actions = [button.custom_id for row in rows for button in row.children]
            if post.kind == "card":
                alike = actions[:1] == wanted[:1]
            else:
                alike = (message.content, actions, [f.size for f in message.attachments]) == (content, wanted, sizes)
            if (
                alike
                and message.author == self.client.user
                and message.created_at.timestamp() > since
                and str(message.nonce or self._keys.get(message.id, key)) == key
            ):
                return self._sent(message, key)
        return None

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        # A partial message's edit leaves previews suppressed; a full one's turns them back on.
        await self._change(message_id, lambda m: m.edit(**render.message(post, self.client.guilds)), _TO_SEND)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        await self._change(message_id, lambda m: m.add_reaction(emoji.value), "Add Reactions, Read Message History")

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        try:
            await self._change(message_id, lambda m: m.delete(), "View Channels")
        except DiscordRefused as error:
            if error.code != UNKNOWN_MESSAGE:
                raise

    async def whisper(self, message: Message, text: str) -> None:
        """Only an interaction can be answered privately in a channel, so this is a DM, or a reply if DMs are closed."""
        key = f"whisper{message.id[-18:]}"
        with suppress(Refused):
            async with self.client.calling():
                direct = await self.client.create_dm(discord.Object(message.author.id))
            await self._post(direct.id, notice(text), key)
            return
        await self._post(self._message(message.id).channel.id, notice(text), key, reply_to=message.id)

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        return await history.history(self.client, thread, since)

    async def missed(self, since: float, channels: Sequence[str]) -> list[Message]:
        return await history.missed(self.client, since, channels)

    async def reactions(self, message_id: str) -> list[Reaction]:
        target = self._message(message_id)
        guild = getattr(await self.client.reader.channel(target.channel.id), "guild", None)
        async with self.client.calling("View Channels, Read Message History"):
            message = await target.fetch()
            found = [
                (user, emoji_text(reaction.emoji))
                for reaction in message.reactions
                if reaction.count > reaction.me and not reaction.is_custom_emoji()
                async for user in reaction.users(limit=min(reaction.count, 100))
                if user != self.client.user
            ]
        now = discord.utils.utcnow().timestamp()  # Discord does not say when a reaction was added
        return [Reaction(message_id, await self.client.reader.person(user, guild), emoji, now) for user, emoji in found]

    async def download(self, file: Attachment) -> bytes:
        hosts = (*_FILE_HOSTS, str(URL(self.client.access.api_url).origin()))
        if not file.url.startswith(tuple(f"{host}/" for host in hosts)):
            raise Refused(f"{file.name} is not stored on Discord. Attach the file itself.")
        data = bytearray()
        if file.size <= MAX_FILE_BYTES:
            async with (
                self.client.calling(signed_in=False),
                aiohttp.ClientSession() as session,
                session.get(file.url, allow_redirects=False) as response,
            ):
                if response.status != 200:
                    failure = Unreachable if response.status >= 500 or response.status == 429 else Refused
                    raise failure(f"Discord did not hand over {file.name} ({response.status}). Attach it again.")
                while len(data) <= MAX_FILE_BYTES and (chunk := await response.content.readany()):
                    data += chunk
        if max(file.size, len(data)) > MAX_FILE_BYTES:
            raise Refused(f"{file.name} is over {MAX_FILE_BYTES >> 20} MiB. Send a smaller file.")
        return bytes(data)

    async def _open(self, thread: ThreadRef) -> bool:
        """Make the thread from the message whose id it takes. False if Discord will not."""
        try:
            if thread.id not in self.client.reader.titles and (first := await history.starter(self.client, thread)):
                await self.client.reader.message(first, first.channel)
            title = " ".join(self.client.reader.titles.pop(thread.id, "").split())
            name = title.encode("utf-16-le", "ignore")[:200].decode("utf-16-le", "ignore") or "Task"
            async with self.client.calling():
                await self.client.http.start_thread_with_message(
                    thread.channel, thread.id, name=name, auto_archive_duration=1440
                )
        except DiscordRefused as error:
            return error.code == THREAD_EXISTS
        return True

    async def _post(self, channel: int, post: Post, key: str, reply_to: str = "") -> Sent:
        arguments = render.message(post, self.client.guilds)
        if post.file:
            arguments["file"] = discord.File(io.BytesIO(await _read(post.file)), post.file.name)
        if reply_to:
            arguments["reference"] = self._message(reply_to).to_reference(fail_if_not_exists=False)
        async with self.client.calling(_TO_SEND + (", Attach Files" if post.file else "")):
            target = self.client.get_partial_messageable(channel)
            return self._sent(await target.send(**arguments, nonce=key, suppress_embeds=True), key)

    async def _change(self, id: str, change: Callable[[discord.PartialMessage], Awaitable[Any]], needs: str) -> None:
        message = self._message(id)
        async with self.client.calling(needs):
            try:
                await change(message)
            except discord.HTTPException as error:
                if error.code != ARCHIVED:
                    raise
                await self.client.http.edit_channel(message.channel.id, archived=False)
                await change(message)

    def _message(self, id: str) -> discord.PartialMessage:
        channel, message = map(int, id.split("/"))
        return self.client.get_partial_messageable(channel).get_partial_message(message)

    def _sent(self, message: discord.Message, key: str) -> Sent:
        self._keys[message.id] = key
        return Sent(message_id(message.channel.id, message.id), message.created_at.timestamp())


async def _read(file: Upload) -> bytes:
    try:
        return await asyncio.to_thread(Path(file.path).read_bytes)
    except OSError as error:
        raise Refused(f"The copy of {file.name} cannot be read ({error.strerror}). Ask for it again.") from error
