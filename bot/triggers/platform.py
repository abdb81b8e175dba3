"""One platform's triggers, for as long as this process has that platform."""

from collections.abc import Mapping, Sequence

from bot.concurrency import Tasks
from bot.config.triggers import TriggerEntry
from bot.core import briefing
from bot.core.buttons import Action
from bot.core.clock import Clock
from bot.core.errors import Replaced
from bot.core.events import Record
from bot.core.firings import Report
from bot.core.inputs import Click, Message, ThreadRef
from bot.core.posts import Post
from bot.core.rules import quoting
from bot.core.state import Thread
from bot.core.text import brief
from bot.engine.connection import Connection
from bot.engine.engine import Engine
from bot.engine.listing import is_private_thread
from bot.store.journal import Journal
from bot.tools.base import Tool
from bot.triggers import wording
from bot.triggers.book import Book
from bot.triggers.controls import Controls
from bot.triggers.events import Event, Events, Taken
from bot.triggers.owners import Owners
from bot.triggers.pulls import ForgeOf, Pulls
from bot.triggers.scheduler import Scheduler
from bot.triggers.tool import schedule_tool
from bot.triggers.trigger import Trigger


class PlatformTriggers:
    def __init__(
        self, *, engine: Engine, connection: Connection, journal: Journal, forge_of: ForgeOf, clock: Clock
    ) -> None:
        self._engine = engine
        self._connection = connection
        self._platform = connection.platform
        self._clock = clock
        self._tasks = Tasks(Replaced)
        self._watching: dict[str, list[Trigger]] = {}  # by channel
        self._book = book = Book(journal, connection.tenure)
        self._owners = owners = Owners(engine, connection)
        self.scheduler = scheduler = Scheduler(engine=engine, book=book, owners=owners, clock=clock, tasks=self._tasks)
        self.pulls = Pulls(
            platform=self._platform, engine=engine, journal=journal, forge_of=forge_of, clock=clock, tasks=self._tasks
        )
        self._controls = Controls(book=book, owners=owners, scheduler=scheduler, clock=clock)
        self._events = Events(
            engine=engine, journal=journal, book=book, owners=owners, scheduler=scheduler, clock=clock
        )

    async def open(self) -> None:
        await self._book.load()
        await self.pulls.open()
        self._tasks.spawn(self.pulls.find_unwatched())
        for name, standing in self._book.standings.items():
            if standing.schedule:
                self.scheduler.expect(name)

    async def close(self) -> None:
        self.scheduler.alarms.close()
        self.pulls.alarms.close()
        await self._tasks.close()

    def configure(self, entries: Mapping[str, TriggerEntry]) -> None:
        """In place of those that it was given before. A trigger keeps its standing for as long as it keeps its name."""
        given = (Trigger.configured(name, entry) for name, entry in entries.items())
        configured = {trigger.name: trigger for trigger in given if trigger.platform == self._platform}
        known = [name for name, standing in self._book.standings.items() if not standing.schedule]
        self._book.configured = configured
        self._watching = {}
        for trigger in configured.values():
            if trigger.from_bot:
                self._watching.setdefault(trigger.channel, []).append(trigger)
        self.scheduler.wake([*configured, *known])
        self.pulls.nudge()

    def hear(self, thread: Thread, records: Sequence[Record]) -> None:
        self.scheduler.hear(thread)
        self.pulls.hear(thread, records)

    def tool_for(self, ref: ThreadRef) -> Tool:
        return schedule_tool(ref, self._engine.thread, self._is_private, self._controls, self._clock)

    async def _is_private(self, ref: ThreadRef) -> bool:
        return await is_private_thread(self._connection.client.adapter, ref)

    async def take(self, name: str, event: Event) -> Taken:
        trigger = self._book.configured.get(name)
        return await self._events.take(trigger, event) if trigger else "no match"

    def watches(self, channel: str) -> bool:
        return channel in self._watching

    async def hear_bot(self, message: Message) -> None:
        """Only a post of its own counts. A reply, or one that addresses us, may be an answer to what we said."""
        if message.has_earlier or message.names_bot:
            return
        ids = {message.author.id, *message.author.groups}
        for trigger in self._watching.get(message.thread.channel, ()):
            if ids & set(trigger.from_bot) and await self._take_alert(trigger, message) != "no match":
                return

    async def _take_alert(self, trigger: Trigger, message: Message) -> Taken:
        message = quoting.screened(message, await self._owners.policy(trigger))
        report = Report(
            sender=message.author.name,
            headline=f"🔔 {trigger.name}: a post by {brief(message.author.name, 40)}.",
            text=message.text + briefing.extras(message),
            files=briefing.files_of(message),
        )
        return await self._events.take(trigger, Event(message.id, report, thread=message.thread, sent_at=message.at))

    def listing(self, channel: str, words: str, asked_in: ThreadRef | None) -> Post:
        known = self._book.in_channel(channel)
        return wording.listing([(each, standing) for each, standing in known if each.shows_in(asked_in)], words)

    async def click(self, action: Action, click: Click) -> str:
        verb, _, name = action.target.partition(" ")
        return await self._controls.click(verb, name, click.author)
