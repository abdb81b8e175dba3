"""The Slack adapter: Socket Mode if there is an app token, otherwise HTTP."""

import asyncio
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import BinaryIO

from adapters.slack import links, render
from adapters.slack.api import Api
from adapters.slack.config import SlackConfig
from adapters.slack.decode import Decoder
from adapters.slack.files import Files
from adapters.slack.hearing import Hearing
from adapters.slack.history import History
from adapters.slack.ids import ts_of
from adapters.slack.inbound import Inbound
from adapters.slack.manifest import ADD_SCOPES, ENABLE_EVENTS, EVENTS_PATH, REQUIRED_SCOPES
from adapters.slack.outbound import Outbound
from adapters.slack.people import People, is_user_id
from adapters.slack.threads import Threads
from adapters.slack.transport import Sockets, keep_trying, serve_http
from bot.chat.adapter import Activity, Adapter, Endpoint, Limits, Port, Rate, Reading, Sent, Survey
from bot.chat.lifetime import Lifetime
from bot.core.errors import SetupError
from bot.core.inputs import Attachment, Message, Person, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post

# Slack counts by the minute and allows bursts within it. The extra second is for requests that are slow to arrive.
_FIFTY_A_MINUTE = Rate(per_second=1, burst=24, quota=50, window=61)


class SlackAdapter(Adapter):
    name = "slack"
    limits = Limits(
        max_size=render.MAX_SIZE,
        rates={
            "send": Rate(per_second=1, burst=3, shared_by="channel"),
            "edit": _FIFTY_A_MINUTE,
            "delete": _FIFTY_A_MINUTE,
            "react": _FIFTY_A_MINUTE,
            "read": _FIFTY_A_MINUTE,
            "reactions": _FIFTY_A_MINUTE,
            "status": _FIFTY_A_MINUTE,
            "whisper": Rate(per_second=2, burst=48, quota=100, window=61),
        },
        card_interval=3,
        stop_hint="Reply stop to stop (Slack does not run slash commands in threads).",
        deaf_hint=ENABLE_EVENTS,
        click_hint="Turn on Interactivity & Shortcuts on the app's page at api.slack.com/apps.",
        max_files=10,
        whispers_in_place=True,
    )

    def __init__(self, config: SlackConfig) -> None:
        uses_a_socket = bool(config.app_token)  # over HTTP, a proxy's outage cannot be seen
        self.limits = replace(self.limits, sees_gaps=uses_a_socket, has_indicator=config.agent_status)
        if not uses_a_socket:
            self.endpoint = Endpoint(config.host, config.port, EVENTS_PATH, "SLACK_HTTP_HOST or SLACK_HTTP_PORT")
        self._config = config
        self._lifetime = Lifetime("Slack")
        self._api = Api(config)
        self._people = People(self._api)
        self._threads = Threads(is_agent=config.agent_status)
        self._files = Files(self._api)
        self._decoder = Decoder(self._api, self._people, self._threads, self._files)
        self._outbound = Outbound(self._api, self._threads, self._files)
        self._history = History(self._api, self._people, self._threads, self._decoder)
        self._port: Port | None = None

    async def run(self, port: Port) -> None:
        self._port = port
        async with self._api.opened():
            try:
                await self._sign_in()
                await self._serve(port)
            except ExceptionGroup as group:
                setup_errors = [error for error in group.exceptions if isinstance(error, SetupError)]
                if setup_errors:
                    raise setup_errors[0] from None
                raise
            finally:
                self._lifetime.end()

    def size(self, block: Block) -> int:
        return render.size(block)

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        async with self._lifetime.call():
            return await self._outbound.send(thread, post, key)

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        async with self._lifetime.call():
            return await self._outbound.open_thread(channel, post, key)

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        async with self._lifetime.call():
            return await self._outbound.find(thread, post, key, since)

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None:
        async with self._lifetime.call():
            await self._outbound.edit(thread, message_id, post)

    async def react(self, message_id: str, emoji: Emoji) -> None:
        async with self._lifetime.call():
            await self._outbound.react(message_id, emoji)

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        async with self._lifetime.call():
            await self._outbound.delete(thread, message_id)

    async def whisper(self, message: Message, text: str) -> None:
        async with self._lifetime.call():
            await self._outbound.whisper(message, text)

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        async with self._lifetime.call():
            await self._outbound.show_activity(thread, activity)

    async def current(self, person: Person, thread: ThreadRef) -> Person:
        if not is_user_id(person.id):
            return person
        async with self._lifetime.call():
            now = await self._people.get(person.id)
        return replace(person, groups=now.groups, member=now.member)

    async def may_read(self, person: Person, thread: ThreadRef) -> bool:
        async with self._lifetime.call():
            return await links.Audiences(self._api, self._people).may_read(thread.channel, person)

    def link_to(self, thread: ThreadRef) -> str:
        return links.link_to(thread, self._api.me.url)

    async def may_recall(self, thread: ThreadRef, here: ThreadRef) -> bool:
        async with self._lifetime.call():
            return thread.channel == here.channel or await links.is_public(self._api, thread.channel)

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        async with self._lifetime.call():
            return await self._history.of_thread(thread, since)

    async def reread(self, thread: ThreadRef, since: float, watched: Sequence[str]) -> Reading:
        async with self._lifetime.call():
            return await self._history.reread(thread, since, watched)

    async def survey(self, since: float, channels: Sequence[str], skip: Collection[str] = ()) -> Survey:
        async with self._lifetime.call():
            return await self._history.survey(since, channels, skip, knows=self._knows)

    async def reactions(self, message_id: str) -> list[Reaction]:
        async with self._lifetime.call():
            return await self._history.reactions(message_id)

    async def download_to(self, file: Attachment, into: BinaryIO) -> None:
        async with self._lifetime.call():
            await self._files.download(file, into)

    async def transcript(self, file: Attachment) -> str:
        async with self._lifetime.call():
            return await self._files.transcript(file)

    async def files_of(self, sent: Sent) -> list[Attachment]:
        async with self._lifetime.call():
            return [await self._files.described(Attachment(name="", url="", size=0, id=ts_of(sent.id)))]

    async def _sign_in(self) -> None:
        me = await keep_trying(self._api.identify)
        missing = [scope for scope in REQUIRED_SCOPES if scope not in me.scopes]
        if missing:
            raise SetupError(f"The Slack app lacks these scopes: {', '.join(missing)}. {ADD_SCOPES}")

    async def _serve(self, port: Port) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._api.watch_token())
            tasks.create_task(self._people.keep_fresh())
            tasks.create_task(self._people.keep_members())
            hearing = Hearing(self._api, port)
            tasks.create_task(hearing.watch())
            inbound = Inbound(
                config=self._config,
                api=self._api,
                people=self._people,
                threads=self._threads,
                decoder=self._decoder,
                hearing=hearing,
                port=port,
                tasks=tasks,
            )
            app = inbound.app()
            if self.endpoint:
                await serve_http(self.endpoint, app, port)
            else:
                await keep_trying(Sockets(self._api, app, port, hearing, tasks).serve)

    async def _knows(self, thread: ThreadRef) -> bool:
        return self._port is not None and await self._port.knows(thread)
