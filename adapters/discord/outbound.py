"""What the bot does on Discord: posts, threads, edits, reactions and private replies."""

import asyncio
import hashlib
import io
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Final

import discord

from adapters.discord import render
from adapters.discord.client import (
    ARCHIVED,
    MISSING_PERMISSIONS,
    UNKNOWN_CHANNEL,
    UNKNOWN_MESSAGE,
    Client,
    DiscordRefused,
)
from adapters.discord.directory import Directory
from adapters.discord.files import attachment_of
from adapters.discord.history import History
from adapters.discord.ids import id_of, is_whole_channel, partial_message
from adapters.discord.reader import Reader
from bot.chat.adapter import Refused, Sent, ShutOut
from bot.chat.cache import Cache
from bot.chat.files import read_upload
from bot.core.inputs import Attachment, Message, ThreadRef
from bot.core.posts import Emoji, Post, notice
from bot.core.titles import title_from

_TO_SEND = "View Channels, Send Messages, Send Messages in Threads"
MAKE_THREAD_SECONDS = 4.0
_NO_THREADS_SECONDS = 60
_MAX_NONCE_CHARS = 25
_MAX_TITLE_LENGTH = 100  # in UTF-16 units
_ARCHIVE_AFTER_MINUTES: Final = 1440


class Outbound:
    def __init__(self, *, client: Client, directory: Directory, reader: Reader, history: History) -> None:
        self._client = client
        self._directory = directory
        self._reader = reader
        self._titles = reader.titles
        self._history = history
        self._no_threads_until = Cache[str, float]()  # by channel
        self._keys = Cache[int, str]()  # of the messages sent, so that `find` takes none for a later post just like it

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        """The first post makes the thread. If Discord will not have one, posts are replies to the task."""
        is_yet_to_be_made = thread.id in self._titles
        if is_yet_to_be_made:
            await self._make_thread(thread)
        if sent := await self._post_if_made(thread, post, key):
            return sent
        if not is_yet_to_be_made:  # after a restart, only that refusal shows that the thread was never made
            await self._make_thread(thread)
            sent = await self._post_if_made(thread, post, key)
        return sent or await self._reply_in_channel(thread, post, key)

    async def _post_if_made(self, thread: ThreadRef, post: Post, key: str) -> Sent | None:
        try:
            return await self._post(int(thread.id), post, key)
        except DiscordRefused as error:
            if error.code != UNKNOWN_CHANNEL or is_whole_channel(thread):
                raise
        return None

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        if not channel.isdecimal():
            raise Refused(f"{channel} is not a Discord channel's id, which is a number.")
        sent = await self._post(int(channel), post, key)
        starter = partial_message(self._client, sent.id)
        thread = ThreadRef(platform="discord", id=str(starter.id), channel=channel)
        self._titles[thread.id] = title_from(post.text)  # the next send makes the thread
        return thread

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        """History seldom carries nonces, so a post is recognised by what it holds."""
        candidates = await self._history.recent(int(thread.id), since)
        if not candidates and not is_whole_channel(thread):
            in_channel = await self._history.recent(int(thread.channel), since)
            candidates = [each for each in in_channel if each.reference and str(each.reference.message_id) == thread.id]
        content = render.message(post, self._client.guilds)["content"]
        file_sizes = [len(await read_upload(file)) for file in post.files]
        for message in candidates:
            is_ours = message.author == self._client.user
            is_recent = message.created_at.timestamp() > since
            known_key = message.nonce or self._keys.get(message.id)
            may_have_key = known_key is None or str(known_key) == key
            if is_ours and is_recent and may_have_key and _shows(message, post, content=content, file_sizes=file_sizes):
                return self._note_sent(message, key)
        return None

    async def edit(self, message_id: str, post: Post) -> None:
        # A partial message's edit leaves previews suppressed; a full one's turns them back on.
        arguments = render.message(post, self._client.guilds)
        await self._change(message_id, lambda message: message.edit(**arguments), needs=_TO_SEND)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        needs = "Add Reactions, Read Message History"
        await self._change(message_id, lambda message: message.add_reaction(emoji.value), needs=needs)

    async def delete(self, message_id: str) -> None:
        try:
            await self._change(message_id, lambda message: message.delete(), needs="View Channels")
        except DiscordRefused as error:
            if error.code != UNKNOWN_MESSAGE:
                raise

    async def whisper(self, message: Message, text: str) -> None:
        """Only an interaction can be answered privately in a channel, so this is a DM, or a reply if DMs are closed."""
        key = _whisper_key(message, text)
        about = partial_message(self._client, message.id)
        try:
            channel = await self._directory.channel(about.channel.id)
            async with self._client.calling():
                direct = await self._client.create_dm(discord.Object(message.author.id))
            await self._post(direct.id, notice(f"{text}\n{channel.jump_url}/{about.id}"), key)
        except Refused:
            # After a reaction this replies to the bot's own post, so only the mention says whom it is for.
            reply = notice(text, mentions=(message.author.id,))
            await self._post(about.channel.id, reply, key, reply_to=message.id)

    async def show_typing(self, thread: ThreadRef) -> None:
        if thread.id not in self._titles:
            async with self._client.calling(_TO_SEND):
                await self._client.get_partial_messageable(int(thread.id)).typing()

    async def files_of(self, sent: Sent) -> list[Attachment]:
        async with self._client.calling("Read Message History"):
            message = await partial_message(self._client, sent.id).fetch()
        return [attachment_of(file) for file in message.attachments]

    async def _make_thread(self, thread: ThreadRef) -> None:
        """From the message whose id it takes. Whether there is one now shows when something is posted in it."""
        if time.monotonic() < self._no_threads_until.get(thread.channel, 0):
            self._titles.pop(thread.id, None)
            return
        with suppress(DiscordRefused):
            if thread.id not in self._titles:
                await self._recover_title(thread)
            name = self._titles.pop(thread.id, "") or "Task"
            channel = await self._directory.channel(int(thread.channel))
            if isinstance(channel, discord.TextChannel):
                await self._start_thread(channel.get_partial_message(int(thread.id)), name)

    async def _start_thread(self, starter: discord.PartialMessage, name: str) -> None:
        """Once a channel has had its 50 threads in five minutes, discord.py would sleep for the rest of them."""
        async with self._client.calling():
            try:
                async with asyncio.timeout(MAKE_THREAD_SECONDS):
                    await starter.create_thread(name=_thread_name(name), auto_archive_duration=_ARCHIVE_AFTER_MINUTES)
            except TimeoutError:
                self._no_threads_until[str(starter.channel.id)] = time.monotonic() + _NO_THREADS_SECONDS

    async def _recover_title(self, thread: ThreadRef) -> None:
        starter = await self._history.starter(thread)
        if starter:
            await self._reader.message(starter, starter.channel, as_background=True)  # reading it notes the title

    async def _reply_in_channel(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        return await self._post(int(thread.channel), post, key, reply_to=id_of(thread.channel, thread.id))

    async def _post(self, channel_id: int, post: Post, key: str, reply_to: str = "") -> Sent:
        arguments = render.message(post, self._client.guilds)
        needs = _TO_SEND
        if post.file:
            arguments["files"] = [discord.File(io.BytesIO(await read_upload(file)), file.name) for file in post.files]
            needs += ", Attach Files"
        if reply_to:
            arguments["reference"] = partial_message(self._client, reply_to).to_reference(fail_if_not_exists=False)
        channel = self._client.get_partial_messageable(channel_id)
        try:
            async with self._client.calling(needs):
                message = await channel.send(**arguments, nonce=key, suppress_embeds=True)
        except DiscordRefused as error:
            if error.code == MISSING_PERMISSIONS and not post.file:  # words need no permission but to post at all
                raise ShutOut(str(error)) from error
            raise
        return self._note_sent(message, key)

    async def _change(
        self, message_id: str, change: Callable[[discord.PartialMessage], Awaitable[object]], *, needs: str
    ) -> None:
        """A new post reopens an archived thread by itself, but a change to an old one does not."""
        message = partial_message(self._client, message_id)
        async with self._client.calling(needs):
            try:
                await change(message)
            except discord.HTTPException as error:
                if error.code != ARCHIVED:
                    raise
                thread = await self._directory.channel(message.channel.id)
                await thread.edit(archived=False)
                await change(message)

    def _note_sent(self, message: discord.Message, key: str) -> Sent:
        self._keys[message.id] = key
        return Sent(id=id_of(message.channel.id, message.id), at=message.created_at.timestamp())


def _shows(message: discord.Message, post: Post, *, content: str, file_sizes: list[int]) -> bool:
    rows = [row for row in message.components if isinstance(row, discord.ActionRow)]
    shown_actions = [button.custom_id for row in rows for button in row.children]
    actions = [button.action for button in post.buttons]
    if post.kind == "card":  # its text changes all the time
        return shown_actions[:1] == actions[:1]
    shown_sizes = [file.size for file in message.attachments]
    return message.content == content and shown_actions == actions and shown_sizes == file_sizes


def _whisper_key(message: Message, text: str) -> str:
    """Discord drops a post whose nonce it has just seen, so only a true repeat may have the same one."""
    identity = f"{message.id} {message.author.id} {text}"
    digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()
    return f"whisper{digest}"[:_MAX_NONCE_CHARS]


def _thread_name(title: str) -> str:
    shortened = title.encode("utf-16-le", "ignore")[: 2 * _MAX_TITLE_LENGTH]
    return shortened.decode("utf-16-le", "ignore")
