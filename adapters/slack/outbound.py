"""What the bot does on Slack: posts, edits, reactions, private replies and its status."""

import asyncio
import logging
import time
from pathlib import Path

from adapters.slack import reading
from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.decode import is_ours
from adapters.slack.ids import EMOJI_NAMES, channel_of, id_of, root_ts_of, thread_ref, ts_of
from adapters.slack.render import render
from adapters.slack.threads import ThreadRoots
from bot.chat.adapter import Activity, Refused, Sent
from bot.core.inputs import Message, ThreadRef
from bot.core.posts import Emoji, Post, Upload, notice

log = logging.getLogger(__name__)

_STATUS = {"working": "processing", "waiting": "suspended", "idle": "active"}


class Outbound:
    def __init__(self, api: Api, roots: ThreadRoots, *, shows_status: bool) -> None:
        self._api = api
        self._roots = roots
        self._shows_status = shows_status

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        return await self._post(post, key, channel=thread.channel, root=self._roots.get(thread))

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        sent = await self._post(post, key, channel=channel, root=None)
        return thread_ref(channel, ts_of(sent.id))

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        me = self._api.me
        for raw in await reading.in_thread(self._api, thread, since):
            at = float(raw["ts"])
            if not is_ours(raw, me) or at <= since:
                continue
            # An upload cannot carry the key, so it is known by its name and time alone.
            for file in raw.get("files", ()):
                if post.file and file.get("title") == post.file.name:
                    return Sent(id=id_of(thread.channel, file["id"]), at=at)
            if _has_key(raw, key):
                return Sent(id=id_of(thread.channel, raw["ts"]), at=at)
        return None

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        content = render(post, editing=True)
        await self._api.call("chat.update", channel=thread.channel, ts=ts_of(message_id), **content)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        try:
            await self._api.call(
                "reactions.add", channel=channel_of(message_id), timestamp=ts_of(message_id), name=EMOJI_NAMES[emoji]
            )
        except SlackRefused as error:
            if error.code != "already_reacted":
                raise

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        try:
            await self._api.call("chat.delete", channel=thread.channel, ts=ts_of(message_id))
        except SlackRefused as error:
            if error.code != "message_not_found":
                raise

    async def whisper(self, message: Message, text: str) -> None:
        await self._api.call(
            "chat.postEphemeral",
            channel=message.thread.channel,
            thread_ts=await self._whisper_root(message),
            user=message.author.id,
            **render(notice(text)),
        )

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        root = self._roots.get(thread)
        if not self._shows_status or not root:
            return
        status = _STATUS[activity]
        try:
            await self._api.call("agents.sessions.setStatus", channel_id=thread.channel, thread_ts=root, status=status)
        except Refused as error:
            self._shows_status = False
            log.warning("Slack's agent status is now off; the card's Stop button remains. %s", error)

    async def _post(self, post: Post, key: str, *, channel: str, root: str | None) -> Sent:
        if post.file:
            file_id = await self._api.upload(post.file.name, await _read(post.file), channel=channel, root=root)
            # Slack shares the file a moment later and never names the message, so the file's id stands in.
            return Sent(id=id_of(channel, file_id), at=time.time())
        content = render(post)
        if content["blocks"]:
            content["blocks"][0]["block_id"] = key
        sent = await self._api.call(
            "chat.postMessage",
            channel=channel,
            thread_ts=root,
            metadata={"event_type": "steerbot_post", "event_payload": {"key": key}},
            unfurl_links=False,
            unfurl_media=False,
            **content,
        )
        return Sent(id=id_of(channel, sent["ts"]), at=float(sent["ts"]))

    async def _whisper_root(self, message: Message) -> str | None:
        """The thread of a message that is a reply, or None for the top level.

        Slack never shows a private reply in a thread that has no public ones, as may be so under any other message.
        """
        if not message.has_earlier:
            return None
        if message.thread.direct:  # its id does not say in which of the DM's threads the message lies
            try:
                root = root_ts_of(await reading.one_message(self._api, message.id))
            except SlackRefused:
                return None
        else:
            root = ts_of(message.thread.id)
        return None if root == ts_of(message.id) else root


def _has_key(raw: Json, key: str) -> bool:
    """Slack drops the id of a Markdown block and may withhold metadata, so a post carries its key in both."""
    in_blocks = any(block.get("block_id") == key for block in raw.get("blocks", ()))
    in_metadata = raw.get("metadata", {}).get("event_payload", {}).get("key") == key
    return in_blocks or in_metadata


async def _read(file: Upload) -> bytes:
    try:
        return await asyncio.to_thread(Path(file.path).read_bytes)
    except OSError as error:
        raise Refused(f"{file.name} cannot be read ({error.strerror}).") from None
