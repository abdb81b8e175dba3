"""The Slack adapter: Socket Mode if there is an app token, otherwise HTTP."""

import asyncio
import logging
import time
from collections.abc import Sequence
from pathlib import Path

from adapters.slack import reading, render
from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.checks import ADD_SCOPES
from adapters.slack.config import Config
from adapters.slack.decode import (
    EMOJI_NAMES,
    channel_of,
    emoji_of,
    id_of,
    is_ours,
    is_spoken,
    names_bot,
    thread_of,
    thread_ref,
    to_message,
    ts_of,
)
from adapters.slack.inbound import Inbound
from adapters.slack.manifest import REQUIRED_SCOPES
from adapters.slack.people import People
from adapters.slack.transport import persist, serve_http, serve_socket
from bot.chat.adapter import Activity, Adapter, Limits, Port, Rate, Refused, Sent
from bot.core.errors import SetupError
from bot.core.inputs import Attachment, Message, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post, notice

log = logging.getLogger(__name__)

_FIFTY_A_MINUTE = Rate(0.75, 4)  # a burst and a full minute come to 49
_STATUS = {"working": "processing", "waiting": "suspended", "idle": "active"}


class SlackAdapter(Adapter):
    name = "slack"
    limits = Limits(
        max_size=render.MAX_SIZE,
        rates={
            "send": Rate(1, 3, "channel"),
            "edit": _FIFTY_A_MINUTE,
            "delete": _FIFTY_A_MINUTE,
            "react": _FIFTY_A_MINUTE,
            "read": _FIFTY_A_MINUTE,
            "reactions": _FIFTY_A_MINUTE,
            "status": _FIFTY_A_MINUTE,
            "whisper": Rate(1, 10),
        },
        card_interval=3,
        stop_hint="Reply stop to stop (Slack does not run slash commands in threads).",
    )

    def __init__(self, config: Config) -> None:
        self._config = config
        self._api = Api(config)
        self._people = People(self._api)
        self._port: Port | None = None
        self._shows_status = config.agent_status
        self._dm_threads: dict[str, str] = {}  # an agent's DMs are all threads: where each person last wrote

    async def run(self, port: Port) -> None:
        self._port, api = port, self._api
        async with api.opened():
            me = await persist(api.identify)
            if missing := [scope for scope in REQUIRED_SCOPES if scope not in me.scopes]:
                raise SetupError(f"The Slack app lacks these scopes: {', '.join(missing)}. {ADD_SCOPES}")
            try:
                async with asyncio.TaskGroup() as tasks:
                    tasks.create_task(api.watch_token())
                    tasks.create_task(self._people.keep_fresh())
                    app = Inbound(api, self._people, port, tasks, self._dm_threads).app()
                    if self._config.app_token:
                        await persist(lambda: serve_socket(api, app, port, tasks))
                    else:
                        await serve_http(self._config, app, port)
            except ExceptionGroup as group:
                raise next((error for error in group.exceptions if isinstance(error, SetupError)), group) from None

    def size(self, block: Block) -> int:
        return render.size(block)

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        root = self._root(thread)
        if post.file:
            try:
                data = await asyncio.to_thread(Path(post.file.path).read_bytes)
            except OSError as error:
                raise Refused(f"{post.file.name} cannot be read ({error.strerror}).") from None
            # Slack shares the file a moment later and never names the message, so the file's id stands in.
            file = await self._api.upload(post.file.name, data, {"channel_id": thread.channel, "thread_ts": root})
            return Sent(id_of(thread.channel, file), time.time())
        content = render.render(post)
        if content["blocks"]:
            content["blocks"][0]["block_id"] = key
        sent = await self._api.call(
            "chat.postMessage",
            channel=thread.channel,
            thread_ts=root,
            metadata={"event_type": "steerbot_post", "event_payload": {"key": key}},
            unfurl_links=False,
            unfurl_media=False,
            **content,
        )
        return Sent(id_of(thread.channel, sent["ts"]), float(sent["ts"]))

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        content = render.render(post, editing=True)
        await self._api.call("chat.update", channel=thread.channel, ts=ts_of(message_id), **content)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        await self._ensure("reactions.add", "already_reacted", name=EMOJI_NAMES[emoji], **_locate(message_id))

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        await self._ensure("chat.delete", "message_not_found", channel=thread.channel, ts=ts_of(message_id))

    async def whisper(self, message: Message, text: str) -> None:
        # A private reply under a message that has no public replies is never shown.
        root = self._root(message.thread) if message.has_earlier else None
        place = {"channel": message.thread.channel, "thread_ts": root, "user": message.author.id}
        await self._api.call("chat.postEphemeral", **place, **render.render(notice(text)))

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        if not (self._shows_status and (root := self._root(thread))):
            return
        try:
            status = _STATUS[activity]
            await self._api.call("agents.sessions.setStatus", channel_id=thread.channel, thread_ts=root, status=status)
        except Refused as error:
            self._shows_status = False
            log.warning("Slack's agent status is now off; the card's Stop button remains. %s", error)

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        sent = await self.send(ThreadRef(self.name, channel, channel, direct=True), post, key)  # a DM has no root
        return thread_ref(channel, ts_of(sent.id))

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        me = self._api.me
        # An upload cannot carry the key, so it is known by its name and time alone.
        for raw in await reading.in_thread(self._api, thread, since):
            if not is_ours(raw, me) or float(raw["ts"]) <= since:
                continue
            for file in raw.get("files", ()):
                if post.file and file.get("title") == post.file.name:
                    return Sent(id_of(thread.channel, file["id"]), float(raw["ts"]))
            marks = [block.get("block_id") for block in raw.get("blocks", ())]
            if key in (*marks, raw.get("metadata", {}).get("event_payload", {}).get("key")):
                return Sent(id_of(thread.channel, raw["ts"]), float(raw["ts"]))
        return None

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        me, found = self._api.me, await reading.in_thread(self._api, thread, since)
        return [await to_message(thread.channel, raw, me, self._people) for raw in found if is_spoken(raw, me)]

    async def missed(self, since: float, channels: Sequence[str]) -> list[Message]:
        messages = []
        for channel in await reading.visible_channels(self._api, channels):
            try:
                messages += await self._missed_in(channel, since)
            except SlackRefused as error:  # one channel that the bot has left must not hold up the rest
                log.warning("Could not catch up in %s: %s", channel, error)
        return sorted(messages, key=lambda message: message.at)

    async def reactions(self, message_id: str) -> list[Reaction]:
        message = (await self._api.call("reactions.get", full=True, **_locate(message_id)))["message"]
        return [
            Reaction(message_id, await self._people.get(user), emoji, time.time())  # Slack does not say when
            for reaction in message.get("reactions", ())
            if (emoji := emoji_of(reaction["name"]))
            for user in reaction["users"]
            if user != self._api.me.user
        ]

    async def download(self, file: Attachment) -> bytes:
        return await self._api.download(file.url)

    async def _missed_in(self, channel: str, since: float) -> list[Message]:
        me, addressed, messages = self._api.me, set(), []
        for raw in await reading.in_channel(self._api, channel, since):
            if not is_spoken(raw, me):
                continue
            thread = thread_of(channel, raw)
            if thread.direct or names_bot(raw, me):
                addressed.add(thread)
            if thread in addressed or (self._port and await self._port.knows(thread)):
                messages.append(await to_message(channel, raw, me, self._people))
        return messages

    async def _ensure(self, method: str, already: str, **arguments: str) -> None:
        try:
            await self._api.call(method, **arguments)
        except SlackRefused as error:
            if error.code != already:
                raise

    def _root(self, thread: ThreadRef) -> str | None:
        return self._dm_threads.get(thread.channel) if thread.direct else ts_of(thread.id)


def _locate(message_id: str) -> Json:
    return {"channel": channel_of(message_id), "timestamp": ts_of(message_id)}
