"""Hands what people do to the engine, in order. Slack gets its acknowledgement only after `submit` has returned."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator, Awaitable
from contextlib import asynccontextmanager
from typing import TypeVar
from xml.sax.saxutils import unescape

from slack_bolt.async_app import AsyncAck, AsyncApp
from slack_bolt.authorization import AuthorizeResult

from adapters.slack.api import Api, Json, sdk_log
from adapters.slack.decode import emoji_of, id_of, is_spoken, names_bot, thread_of, thread_ref, to_message
from adapters.slack.people import People
from adapters.slack.render import render
from bot.chat.adapter import Port, RateLimited, Unreachable
from bot.core.errors import SteerbotError
from bot.core.inputs import Click, Deletion, Reaction, SlashCommand, ThreadRef
from bot.core.posts import Emoji, Post

log = logging.getLogger(__name__)
T = TypeVar("T")

LOOK_UP_SECONDS = 2.5  # Slack waits 3 s for the acknowledgement


class Inbound:
    def __init__(self, api: Api, people: People, port: Port, tasks: asyncio.TaskGroup, dm_threads: dict[str, str]):
        self._api, self._people, self._port, self._tasks, self._dm_threads = api, people, port, tasks, dm_threads
        self._latest: dict[str, dict[object, asyncio.Event]] = {}  # by channel and thread: the last input in hand

    def app(self) -> AsyncApp:
        me = self._api.me

        # Our own `authorize` saves a request, and holds even where SLACK_CLIENT_ID would switch Bolt to OAuth.
        async def authorize() -> AuthorizeResult:
            return AuthorizeResult(enterprise_id=None, team_id=me.team, bot_user_id=me.user, bot_id=me.bot)

        app = AsyncApp(
            name="steerbot",
            logger=sdk_log,
            client=self._api.client,
            authorize=authorize,
            signing_secret=self._api.config.signing_secret,
            request_verification_enabled=not self._api.config.app_token,
            process_before_response=True,
            attaching_conversation_kwargs_enabled=False,
        )
        anything = re.compile("")  # what has no listener is never acknowledged
        app.event(anything)(self._event)
        app.action(anything)(self._click)
        app.command(anything)(self._command)
        return app

    async def _event(self, event: Json) -> None:
        if handler := HANDLERS.get(event["type"]):
            await handler(self, event)

    async def _message(self, event: Json) -> None:
        me, channel, subtype = self._api.me, event["channel"], event.get("subtype")
        raw, before = event.get("message", event), event.get("previous_message") or {}
        deleted = subtype == "message_deleted" or raw.get("subtype") == "tombstone"  # a root with replies
        if deleted:
            raw = before
        elif subtype == "message_changed" and not (raw.get("edited") and raw.get("text") != before.get("text")):
            return  # an unfurl or a reply count
        if not is_spoken(raw, me):
            return
        thread = thread_of(channel, raw)
        async with self._turn(channel, thread):
            if not (thread.direct or names_bot(raw, me) or await self._port.knows(thread)):
                return
            if deleted:
                await self._port.submit(Deletion(id_of(channel, raw["ts"])))
                return
            if thread.direct and self._api.config.agent_status and subtype != "message_changed":
                self._dm_threads[channel] = raw.get("thread_ts") or raw["ts"]
            await self._port.submit(await self._look_up(to_message(channel, raw, me, self._people)))

    async def _reaction(self, event: Json) -> None:
        item, emoji, me = event["item"], emoji_of(event["reaction"]), self._api.me.user
        if item["type"] != "message" or not emoji or (emoji != Emoji.STOP and event.get("item_user", me) != me):
            return
        async with self._turn(item["channel"], None):
            author = await self._look_up(self._people.get(event["user"]))
            await self._port.submit(
                Reaction(id_of(item["channel"], item["ts"]), author, emoji, float(event["event_ts"]))
            )

    async def _stop(self, event: Json) -> None:
        channel, user, ts = event["channel"], event["user"], event["event_ts"]
        thread = thread_ref(channel, event["thread_ts"])
        async with self._turn(channel, thread):
            author = await self._look_up(self._people.get(user))
            stop = SlashCommand(id_of(channel, ts), channel, thread, author, "stop", float(ts))
            reply = await self._port.submit(stop)
        self._reply(reply, channel, event["thread_ts"], user)

    async def _click(self, ack: AsyncAck, body: Json, action: Json) -> None:
        channel, user = body["container"]["channel_id"], body["user"]["id"]
        root = body["container"].get("thread_ts") or body.get("message", {}).get("thread_ts")
        async with self._turn(channel, thread_ref(channel, root) if root else None):
            author = await self._look_up(self._people.get(user))
            reply = await self._port.submit(Click(action["value"], author, float(action["action_ts"])))
        self._reply(reply, channel, root, user)
        await ack()

    async def _command(self, ack: AsyncAck, command: Json) -> None:
        channel, at = command["channel_id"], time.time()
        text = "stop" if command["command"] == self._api.config.stop_command else command.get("text", "").strip()
        dm = thread_ref(channel, "")
        thread = dm if dm.direct else None
        async with self._turn(channel, thread):
            author = await self._look_up(self._people.get(command["user_id"]))
            text = unescape(text) or "help"
            reply = await self._port.submit(SlashCommand(command["trigger_id"], channel, thread, author, text, at))
        await ack({"response_type": "ephemeral", **render(reply)} if reply else "")

    @asynccontextmanager
    async def _turn(self, channel: str, thread: ThreadRef | None) -> AsyncIterator[None]:
        """Wait for the thread's earlier inputs; or, where Slack names no thread, for the whole channel's.

        So a ✅ cannot overtake the "wait" that came before it.
        """
        latest = self._latest.setdefault(channel, {})
        earlier = list(latest.values()) if thread is None else [latest[thread]] if thread in latest else []
        done = latest[thread] = asyncio.Event()
        try:
            for event in earlier:
                await event.wait()
            yield
        finally:
            done.set()
            if latest[thread] is done:
                del latest[thread]

    async def _look_up(self, lookup: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(LOOK_UP_SECONDS):
                return await lookup
        except (TimeoutError, Unreachable, RateLimited) as error:
            # Slack's retries may run out, and later inputs now pass this one: to the engine, that is a gap.
            self._port.disconnected()
            self._port.connected()
            raise Unreachable("Slack did not say who sent an event, so it stays unacknowledged.") from error

    def _reply(self, post: Post | None, channel: str, root: str | None, user: str) -> None:
        async def send(post: Post) -> None:
            try:
                await self._api.read("chat.postEphemeral", channel=channel, thread_ts=root, user=user, **render(post))
            except SteerbotError as error:
                log.warning("A private reply was not delivered: %s", error)

        if post:
            self._tasks.create_task(send(post))


# app_mention is left out: it only repeats a message event.
HANDLERS = {"message": Inbound._message, "reaction_added": Inbound._reaction, "agent_session_stopped": Inbound._stop}
