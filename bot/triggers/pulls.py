"""Takes what happens on a pull request back to the thread that opened it.

Only the forge's own answers are believed. A webhook just says to ask now, so one that is lost costs only time.
"""

import logging
from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

from pydantic import TypeAdapter

from bot.concurrency import Tasks
from bot.core.clock import Clock
from bot.core.errors import SteerbotError
from bot.core.events import PullRequestOpened, Record
from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.core.writes import PullRequest
from bot.engine.engine import Engine
from bot.engine.shared import DAY
from bot.services.forges import Repository
from bot.services.service import Service
from bot.store.journal import Journal
from bot.triggers.alarms import Alarms
from bot.triggers.forge_news import Reader

log = logging.getLogger(__name__)
NUDGE_SECONDS = 2.0  # between readings of one pull request, however many webhooks come
_RETRY_SECONDS = 60
_SLOWEST = 15  # times the interval, for one on which nothing has happened for long
_FORGOTTEN_AFTER = 30 * DAY
_TASK = (
    "Something has happened on the pull request that you opened: see the event below. Find the cause of a failed "
    "check, and weigh each review comment. If a change is called for, make it and update the same pull request. "
    "If none is, say why."
)


@dataclass(frozen=True, slots=True)
class Forge:
    service: Service
    reviewers: Collection[str]
    poll_seconds: float  # 0 leaves it to webhooks
    get: Callable[[str], Awaitable[Any]]


# Given a channel and a service's name. None if the channel has no such forge, or none that is followed.
ForgeOf: TypeAlias = Callable[[str, str], Forge | None]


@dataclass(frozen=True, slots=True)
class Watch:
    thread: ThreadRef
    pull: PullRequest
    active_at: float


@cache
def _codec() -> TypeAdapter[Watch]:
    return TypeAdapter(Watch)


class Pulls:
    def __init__(
        self, *, platform: str, engine: Engine, journal: Journal, forge_of: ForgeOf, clock: Clock, tasks: Tasks
    ) -> None:
        self.alarms = Alarms(clock, self._ring)
        self._platform = platform
        self._engine = engine
        self._journal = journal
        self._forge_of = forge_of
        self._clock = clock
        self._tasks = tasks
        self._scope = f"pull requests {platform}"
        self._watches: dict[str, Watch] = {}  # by URL
        self._stored: dict[str, Watch] = {}
        self._reading: set[str] = set()
        self._read_at: dict[str, float] = {}

    async def open(self) -> None:
        stored = await self._journal.entries(self._scope)
        self._stored = {url: _codec().validate_json(value) for url, value in stored.items()}
        self._watches = dict(self._stored)

    async def find_unwatched(self) -> None:
        """A crash may have come between a pull request's event and its watch, and then its thread is still live."""
        for ref in await self._journal.threads(self._platform, "live"):
            thread = (await self._engine.thread(ref)).state
            for pull in thread.pull_requests.values():
                if pull.url not in self._watches:
                    self._watch(thread.ref, pull)

    def hear(self, thread: Thread, records: Sequence[Record]) -> None:
        for record in records:
            if isinstance(record.event, PullRequestOpened):
                self._watch(thread.ref, record.event.pull_request)

    def nudge(self, service: str = "", repository: str = "") -> None:
        """Reads those of that repository soon; or, with none named, all."""
        for url, watch in self._watches.items():
            if service in ("", watch.pull.service) and repository.lower() in ("", watch.pull.repository.lower()):
                self.alarms.set(url, self._read_at.get(url, 0) + NUDGE_SECONDS)

    def _watch(self, thread: ThreadRef, pull: PullRequest) -> None:
        self._watches[pull.url] = Watch(thread, pull, self._clock.now())
        self.alarms.set(pull.url, 0)

    def _ring(self, url: str) -> None:
        if url in self._reading:
            self.alarms.set(url, self._clock.now() + NUDGE_SECONDS)
        elif url in self._watches:
            self._reading.add(url)
            self._read_at[url] = self._clock.now()
            self._tasks.spawn(self._attend(url))

    async def _attend(self, url: str) -> None:
        try:
            await self._save(url)
            wait = await self._read(url)
        except Exception as error:  # a forge may answer with anything
            log.warning("Cannot follow %s. %s", url, error, exc_info=not isinstance(error, SteerbotError))
            wait = _RETRY_SECONDS * self._slowness(url)
        finally:
            self._reading.remove(url)
        if wait:
            self.alarms.set(url, self._clock.now() + wait)

    async def _read(self, url: str) -> float:
        """Returns the seconds until the next reading; 0 if only a nudge leads to one."""
        watch = self._watches[url]
        if self._clock.now() - watch.active_at > _FORGOTTEN_AFTER:
            return await self._forget(url)
        forge = self._forge_of(watch.thread.channel, watch.pull.service)
        if forge is None:
            return 0
        repository = Repository(forge.service, watch.pull.repository)
        news = await Reader(repository, watch.pull, forge.reviewers, forge.get).news()
        if news is None:
            return await self._forget(url)
        if news and await (await self._engine.thread(watch.thread)).follow(news, _TASK):
            self._watches[url] = replace(self._watches[url], active_at=self._clock.now())
            await self._save(url)
        return forge.poll_seconds * self._slowness(url)

    def _slowness(self, url: str) -> float:
        """It grows by one for each hour in which nothing has happened."""
        hours = (self._clock.now() - self._watches[url].active_at) / 3_600
        return min(max(hours, 1), _SLOWEST)

    async def _save(self, url: str) -> None:
        watch = self._watches[url]
        if watch != self._stored.get(url):
            await self._journal.put_entries({(self._scope, url): _codec().dump_json(watch).decode()})
            self._stored[url] = watch

    async def _forget(self, url: str) -> float:
        await self._journal.remove_entry(self._scope, url)
        for known in (self._watches, self._stored, self._read_at):
            known.pop(url, None)
        return 0
