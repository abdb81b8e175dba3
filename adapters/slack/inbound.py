"""Hands what people do to the engine, in order. Slack gets its acknowledgement only after `submit` has returned."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable
from typing import TypeVar
from xml.sax.saxutils import unescape

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from adapters.slack.api import Api, Json, sdk_log
from adapters.slack.config import SlackConfig
from adapters.slack.decode import is_spoken, names_bot, to_message
from adapters.slack.ids import direct_thread, emoji_of, id_of, is_direct, root_ts_of, thread_of, thread_ref
from adapters.slack.people import People
from adapters.slack.render import render
from adapters.slack.threads import InputOrder, ThreadRoots
from bot.chat.adapter import Port, RateLimited, Unreachable
from bot.core.errors import SteerbotError
from bot.core.inputs import Click, Deletion, Person, Reaction, SlashCommand, ThreadRef
from bot.core.posts import Emoji, Post

log = logging.getLogger(__name__)
T = TypeVar("T")

LOOK_UP_SECONDS = 2.5  # Slack waits 3 s for the acknowledgement


class Inbound:
    def __init__(
        self, *, config: SlackConfig, api: Api, people: People, roots: ThreadRoots, port: Port, tasks: asyncio.TaskGroup
    ) -> None:
        self._config = config
        self._api = api
        self._me = api.me
        self._people = people
        self._roots = roots
        self._port = port
        self._tasks = tasks
        self._order = InputOrder()

    def app(self) -> AsyncApp:
        me = self._me

        # Bolt's own way to authorize costs a request, and switches to OAuth if SLACK_CLIENT_ID happens to be set.
        # It takes no bound method for this.
        async def authorize() -> AuthorizeResult:
            return AuthorizeResult(enterprise_id=None, team_id=me.team, bot_user_id=me.user, bot_id=me.bot)

        app = AsyncApp(
            name="steerbot",
            logger=sdk_log,
            client=self._api.client,
            authorize=authorize,
            signing_secret=self._config.signing_secret,
            request_verification_enabled=not self._config.app_token,
            process_before_response=True,
            attaching_conversation_kwargs_enabled=False,
        )
        anything = re.compile("")  # Bolt never acknowledges what has no listener
        app.event(anything)(self._on_event)
        app.action(anything)(self._on_click)
        app.command(anything)(self._on_command)
        return app

    async def _on_event(self, event: Json) -> None:
        if handler := HANDLERS.get(event["type"]):
            await handler(self, event)

    async def _on_message(self, event: Json) -> None:
        channel = event["channel"]
        subtype = event.get("subtype")
        raw = event.get("message", event)
        previous = event.get("previous_message") or {}
        # A deleted message that has replies is changed into a tombstone.
        if subtype == "message_deleted" or raw.get("subtype") == "tombstone":
            await self._submit_deletion(channel, previous)
        elif subtype != "message_changed":
            await self._submit_message(channel, raw, is_new=True)
        elif raw.get("edited") and raw.get("text") != previous.get("text"):  # not an unfurl or a reply count
            await self._submit_message(channel, raw, is_new=False)

    async def _submit_message(self, channel: str, raw: Json, *, is_new: bool) -> None:
        if not is_spoken(raw, self._me):
            return
        thread = thread_of(channel, raw)
        async with self._order.after_earlier(channel, thread):
            if not await self._is_for_bot(thread, raw):
                return
            if is_new:
                self._roots.note_message(thread, root_ts_of(raw))
            message = await self._in_time(to_message(channel, raw, self._me, self._people))
            await self._port.submit(message)

    async def _submit_deletion(self, channel: str, raw: Json) -> None:
        if not is_spoken(raw, self._me):
            return
        thread = thread_of(channel, raw)
        async with self._order.after_earlier(channel, thread):
            if await self._is_for_bot(thread, raw):
                await self._port.submit(Deletion(id_of(channel, raw["ts"])))

    async def _is_for_bot(self, thread: ThreadRef, raw: Json) -> bool:
        return thread.direct or names_bot(raw, self._me) or await self._port.knows(thread)

    async def _on_reaction(self, event: Json) -> None:
        item = event["item"]
        emoji = emoji_of(event["reaction"])
        if item["type"] != "message" or not emoji:
            return
        may_be_on_our_post = event.get("item_user", self._me.user) == self._me.user
        if not may_be_on_our_post and emoji != Emoji.STOP:
            return
        async with self._order.after_earlier(item["channel"], thread=None):
            reaction = Reaction(
                message_id=id_of(item["channel"], item["ts"]),
                author=await self._person(event["user"]),
                emoji=emoji,
                at=float(event["event_ts"]),
            )
            await self._port.submit(reaction)

    async def _on_native_stop(self, event: Json) -> None:
        channel = event["channel"]
        thread = thread_ref(channel, event["thread_ts"])
        async with self._order.after_earlier(channel, thread):
            stop = SlashCommand(
                id=id_of(channel, event["event_ts"]),
                channel=channel,
                thread=thread,
                author=await self._person(event["user"]),
                text="stop",
                at=float(event["event_ts"]),
            )
            reply = await self._port.submit(stop)
        if reply:
            self._tasks.create_task(self._reply(reply, channel=channel, root=event["thread_ts"], user=event["user"]))

    async def _on_click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        channel = body["container"]["channel_id"]
        user = body["user"]["id"]
        root = body["container"].get("thread_ts") or body.get("message", {}).get("thread_ts")
        thread = thread_ref(channel, root) if root else None
        async with self._order.after_earlier(channel, thread):
            click = Click(action=action["value"], author=await self._person(user), at=float(action["action_ts"]))
            reply = await self._port.submit(click)
        if reply:
            self._tasks.create_task(self._reply(reply, channel=channel, root=root, user=user))
        await ack()

    async def _on_command(self, ack: AsyncAck, command: Json) -> None:
        received = time.time()
        channel = command["channel_id"]
        thread = direct_thread(channel) if is_direct(channel) else None  # Slack runs no command in a thread
        if command["command"] == self._config.stop_command:
            text = "stop"
        else:
            text = unescape(command.get("text", "").strip()) or "help"
        async with self._order.after_earlier(channel, thread):
            slash_command = SlashCommand(
                id=command["trigger_id"],
                channel=channel,
                thread=thread,
                author=await self._person(command["user_id"]),
                text=text,
                at=received,
            )
            reply = await self._port.submit(slash_command)
        await ack({"response_type": "ephemeral", **render(reply)} if reply else "")

    async def _person(self, user: str) -> Person:
        return await self._in_time(self._people.get(user))

    async def _in_time(self, lookup: Awaitable[T]) -> T:
        """The look-up's result, if it comes while the event can still be acknowledged."""
        try:
            async with asyncio.timeout(LOOK_UP_SECONDS):
                return await lookup
        except (TimeoutError, Unreachable, RateLimited) as error:
            # Slack's retries may run out, and later inputs now pass this one: to the engine, that is a gap.
            self._port.disconnected()
            self._port.connected()
            raise Unreachable("Slack did not say who sent an event, so it stays unacknowledged.") from error

    async def _reply(self, post: Post, *, channel: str, root: str | None, user: str) -> None:
        try:
            await self._api.call_patiently(
                "chat.postEphemeral", channel=channel, thread_ts=root, user=user, **render(post)
            )
        except SteerbotError as error:
            log.warning("A private reply was not delivered: %s", error)


# app_mention is left out: it only repeats a message event.
HANDLERS = {
    "message": Inbound._on_message,
    "reaction_added": Inbound._on_reaction,
    "agent_session_stopped": Inbound._on_native_stop,
}
