"""The Slack adapter: Socket Mode if there is an app token, otherwise HTTP."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from adapters.slack import render
from adapters.slack.api import Api
from adapters.slack.config import SlackConfig
from adapters.slack.history import History
from adapters.slack.inbound import Inbound
from adapters.slack.manifest import ADD_SCOPES, REQUIRED_SCOPES
from adapters.slack.outbound import Outbound
from adapters.slack.people import People, is_user_id
from adapters.slack.threads import ThreadRoots
from adapters.slack.transport import keep_trying, serve_http, serve_socket
from bot.chat.adapter import Activity, Adapter, Limits, Port, Rate, Sent
from bot.chat.lifetime import Lifetime
from bot.core.errors import SetupError
from bot.core.inputs import Attachment, Message, Person, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post

_FIFTY_A_MINUTE = Rate(per_second=0.75, burst=4)  # a burst and a full minute come to 49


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
            "whisper": Rate(per_second=1, burst=10),
        },
        card_interval=3,
        stop_hint="Reply stop to stop (Slack does not run slash commands in threads).",
    )

    def __init__(self, config: SlackConfig) -> None:
        self._config = config
        self._lifetime = Lifetime("Slack")
        self._api = Api(config)
        self._people = People(self._api)
        self._roots = ThreadRoots(dms_are_threads=config.agent_status)
        self._outbound = Outbound(self._api, self._roots, shows_status=config.agent_status)
        self._history = History(self._api, self._people)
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

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        async with self._lifetime.call():
            return await self._history.of_thread(thread, since)

    async def missed(self, since: float, channels: Sequence[str]) -> list[Message]:
        async with self._lifetime.call():
            return await self._history.missed(since, channels, knows=self._knows)

    async def reactions(self, message_id: str) -> list[Reaction]:
        async with self._lifetime.call():
            return await self._history.reactions(message_id)

    async def download(self, file: Attachment) -> bytes:
        async with self._lifetime.call():
            return await self._api.download(file.url)

    async def _sign_in(self) -> None:
        me = await keep_trying(self._api.identify)
        missing = [scope for scope in REQUIRED_SCOPES if scope not in me.scopes]
        if missing:
            raise SetupError(f"The Slack app lacks these scopes: {', '.join(missing)}. {ADD_SCOPES}")

    async def _serve(self, port: Port) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._api.watch_token())
            tasks.create_task(self._people.keep_fresh())
            inbound = Inbound(
                config=self._config, api=self._api, people=self._people, roots=self._roots, port=port, tasks=tasks
            )
            app = inbound.app()
            if self._config.app_token:
                await keep_trying(lambda: serve_socket(self._api, app, port, tasks))
            else:
                await serve_http(self._config, app, port)

    async def _knows(self, thread: ThreadRef) -> bool:
        return self._port is not None and await self._port.knows(thread)
