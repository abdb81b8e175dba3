"""Hands what people do to the engine, in order. Slack gets its acknowledgement only after `submit` has returned."""

import asyncio
import logging
import re
import time
from collections.abc import Awaitable
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar
from xml.sax.saxutils import unescape

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from adapters.slack import reading
from adapters.slack.api import Api, Identity, Json, sdk_log
from adapters.slack.config import SlackConfig
from adapters.slack.decode import Decoder, is_ours, is_spoken, names_bot
from adapters.slack.hearing import Hearing
from adapters.slack.ids import emoji_of, id_of
from adapters.slack.people import People
from adapters.slack.render import render
from adapters.slack.threads import InputOrder, Threads
from bot.chat.adapter import Echo, Port, RateLimited, Unreachable
from bot.chat.cache import Cache
from bot.core.errors import SteerbotError
from bot.core.inputs import Click, Closure, Deletion, Message, Person, Previews, Reaction, Shortcut, SlashCommand
from bot.core.posts import Emoji, Post

log = logging.getLogger(__name__)
T = TypeVar("T")

LOOK_UP_SECONDS = 2.5  # Slack waits 3 s for the acknowledgement
_PRESENCE_SECONDS = 1.0
_JOINS = ("channel_join", "group_join")
_ARCHIVINGS = ("channel_archive", "group_archive")
_BEFORE_JOINING_SECONDS = 600
_BEFORE_JOINING_MESSAGES = 20


class Inbound:
    def __init__(
        self,
        *,
        config: SlackConfig,
        api: Api,
        people: People,
        threads: Threads,
        decoder: Decoder,
        hearing: Hearing,
        port: Port,
        tasks: asyncio.TaskGroup,
    ) -> None:
        self._config = config
        self._api = api
        self._me = api.me
        self._people = people
        self._threads = threads
        self._decoder = decoder
        self._hearing = hearing
        self._port = port
        self._tasks = tasks
        self._order = InputOrder()
        self._mentions = Cache[tuple[str, str], str]()  # by id and edit: the kind of event that was taken first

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
            ignoring_self_events_enabled=False,  # they show that events arrive
        )
        anything = re.compile("")  # Bolt never acknowledges what has no listener
        app.event(anything)(self._on_event)
        app.action(anything)(self._on_click)
        app.command(anything)(self._on_command)
        app.shortcut({"type": "message_action", "callback_id": anything})(self._on_shortcut)
        app.error(_log_failure)
        return app

    async def _on_event(self, event: Json) -> None:
        self._hearing.hear(_echo_in(event, self._me))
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
        elif subtype in _ARCHIVINGS:
            await self._port.submit(Closure(channel, "The channel was archived."))
        elif subtype in _JOINS and event.get("user") == self._me.user:
            self._tasks.create_task(self._find_invitation(channel, joined_at=float(event["ts"])))
        elif subtype != "message_changed" or raw.get("edited") != previous.get("edited"):
            await self._submit_message(channel, raw, kind=event["type"])
        elif raw.get("attachments") != previous.get("attachments"):
            await self._submit_previews(channel, raw)

    async def _on_leaving(self, event: Json) -> None:
        await self._port.submit(Closure(event["channel"], "I was removed from the channel."))

    async def _find_invitation(self, channel: str, joined_at: float) -> None:
        """A mention from before the bot was invited comes only as `app_mention`, which an app may not have."""
        if "app_mentions:read" in self._me.scopes:
            return
        try:
            for raw in reversed(await reading.newest(self._api, channel, _BEFORE_JOINING_MESSAGES)):
                if float(raw["ts"]) > joined_at - _BEFORE_JOINING_SECONDS:
                    await self._submit_message(channel, raw, kind="history")
        except SteerbotError as error:
            log.warning("Could not look for the mention that led to an invitation: %s", error)

    async def _submit_message(self, channel: str, raw: Json, *, kind: str) -> None:
        if not is_spoken(raw, self._me):
            return
        async with self._order.after_earlier(channel, self._threads.of(channel, raw)):
            # A mention comes as two kinds of event, and reading it may cost requests.
            version = id_of(channel, raw["ts"]), (raw.get("edited") or {}).get("ts", "")
            if self._mentions.get(version, kind) != kind or not await self._is_for_bot(channel, raw):
                return
            message = await self._in_time(self._decoder.message(channel, raw))
            self._threads.note_opening(message, message.author.id)
            await self._port.submit(message)
            if message.names_bot:
                self._mentions[version] = kind

    async def _submit_previews(self, channel: str, raw: Json) -> None:
        if not is_spoken(raw, self._me):
            return
        async with self._order.after_earlier(channel, self._threads.of(channel, raw)):
            if await self._is_for_bot(channel, raw):
                message = await self._in_time(self._decoder.message(channel, raw))
                await self._port.submit(Previews(message.id, message.quotes))

    async def _submit_deletion(self, channel: str, raw: Json) -> None:
        if not is_spoken(raw, self._me):
            return
        async with self._order.after_earlier(channel, self._threads.of(channel, raw)):
            if await self._is_for_bot(channel, raw):
                await self._port.submit(Deletion(id_of(channel, raw["ts"])))

    async def _is_for_bot(self, channel: str, raw: Json) -> bool:
        thread = self._threads.of(channel, raw)
        return thread.direct or names_bot(raw, self._me) or await self._port.knows(thread)

    async def _on_reaction(self, event: Json) -> None:
        item = event["item"]
        emoji = emoji_of(event["reaction"])
        if item["type"] != "message" or not emoji or event["user"] == self._me.user:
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
        thread = self._threads.under(channel, event["thread_ts"])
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
        thread = self._threads.under(channel, root) if root else None
        async with self._order.after_earlier(channel, thread):
            click = Click(action=action["value"], author=await self._person(user), at=float(action["action_ts"]))
            reply = await self._port.submit(click)
        if reply:
            self._tasks.create_task(self._reply(reply, channel=channel, root=root, user=user))
        await ack()

    async def _on_command(self, ack: AsyncAck, command: Json) -> None:
        received = time.time()
        channel = command["channel_id"]
        thread = self._threads.whole_dm(channel)  # Slack runs no command in a thread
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
                # A DM between two people looks like one with the bot. A stop is not kept waiting to find out.
                bot_is_present=thread is None or text == "stop" or await self._is_present(channel),
            )
            reply = await self._port.submit(slash_command)
        await ack({"response_type": "ephemeral", **render(reply)} if reply else "")

    async def _on_shortcut(self, ack: AsyncAck, body: Json) -> None:
        channel = body["channel"]["id"]
        raw = body["message"]
        async with self._order.after_earlier(channel, self._threads.of(channel, raw)):
            author = await self._person(body["user"]["id"])
            target = await self._target(channel, raw) if await self._is_present(channel) else None
            if target:
                self._threads.note_opening(target, author.id)
            reply = await self._port.submit(Shortcut(body["trigger_id"], author, float(body["action_ts"]), target))
        if reply:
            self._tasks.create_task(self._respond(body["response_url"], reply))
        await ack()

    async def _target(self, channel: str, raw: Json) -> Message:
        message = await self._in_time(self._decoder.message(channel, raw))
        return replace(message, has_earlier=message.has_earlier or bool(raw.get("reply_count")))

    async def _is_present(self, channel: str) -> bool:
        """If Slack does not say, the run's first post will."""
        with suppress(TimeoutError, Unreachable, RateLimited):
            async with asyncio.timeout(_PRESENCE_SECONDS):
                return await reading.is_member(self._api, channel)
        return True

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

    async def _respond(self, response_url: str, post: Post) -> None:
        try:
            await self._api.respond(response_url, render(post))
        except SteerbotError as error:
            log.warning("The reply to a shortcut was not delivered: %s", error)


def _echo_in(event: Json, me: Identity) -> Echo | None:
    if not is_ours(event.get("message", event), me):
        return None
    if event["type"] == "reaction_added":
        return "reaction"
    return "edit" if event.get("subtype") == "message_changed" else "post"


HANDLERS = {
    "app_mention": Inbound._on_message,
    "channel_left": Inbound._on_leaving,
    "group_left": Inbound._on_leaving,
    "message": Inbound._on_message,
    "reaction_added": Inbound._on_reaction,
    "agent_session_stopped": Inbound._on_native_stop,
}


async def _log_failure(error: Exception) -> None:
    """The request stays unacknowledged."""
    is_unexpected = not isinstance(error, SteerbotError)
    log.error("Could not take a request from Slack. %s", error, exc_info=error if is_unexpected else None)
