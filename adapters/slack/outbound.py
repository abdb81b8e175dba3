"""What the bot does on Slack: posts, edits, reactions, private replies and its status."""

import logging
import time

from adapters.slack import reading
from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.decode import is_ours
from adapters.slack.files import Files
from adapters.slack.ids import EMOJI_NAMES, channel_of, id_of, root_ts_of, ts_of
from adapters.slack.render import render, without_markup
from adapters.slack.threads import Threads, root_of
from bot.chat.adapter import Activity, Sent
from bot.core.inputs import Message, ThreadRef
from bot.core.posts import Emoji, Post, notice

log = logging.getLogger(__name__)

_STATUS = {"working": "processing", "waiting": "suspended", "idle": "active"}
_NO_SESSIONS = ("not_authorized", "feature_disabled", "missing_scope", "unknown_method")


class Outbound:
    def __init__(self, api: Api, threads: Threads, files: Files) -> None:
        self._api = api
        self._threads = threads
        self._files = files
        self._shows_status = threads.is_agent

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        return await self._post(post, key, channel=thread.channel, root=root_of(thread))

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        sent = await self._post(post, key, channel=channel, root=None)
        return self._threads.under(channel, ts_of(sent.id))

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
        root = root_of(thread)
        if not self._shows_status or not root:
            return
        opening = self._threads.openings.get(thread.id)
        try:
            await self._api.call(
                "agents.sessions.setStatus",
                channel_id=thread.channel,
                thread_ts=root,
                status=_STATUS[activity],
                title=opening and without_markup(opening.title),  # Slack takes these only for a new session
                initiator_user_id=opening and opening.user,
            )
        except SlackRefused as error:
            if error.code in _NO_SESSIONS:  # any other is about this one thread, and others' spinners must still end
                self._shows_status = False
                log.warning("Slack's agent status is now off; the card's Stop button remains. %s", error)
            raise

    async def _post(self, post: Post, key: str, *, channel: str, root: str | None) -> Sent:
        if post.file:
            file_id = await self._files.upload(post.files, channel=channel, root=root)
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
        root = root_of(message.thread)
        if message.thread.direct:  # its id may not say in which of the DM's threads the message lies
            try:
                root = root_ts_of(await reading.one_message(self._api, message.id))
            except SlackRefused:
                return None
        return None if root == ts_of(message.id) else root


def _has_key(raw: Json, key: str) -> bool:
    """Slack drops the id of a Markdown block and may withhold metadata, so a post carries its key in both."""
    in_blocks = any(block.get("block_id") == key for block in raw.get("blocks", ()))
    in_metadata = raw.get("metadata", {}).get("event_payload", {}).get("key") == key
    return in_blocks or in_metadata
