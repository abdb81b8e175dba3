"""One platform's threads. After each transaction, whatever the new state calls for is set going."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from weakref import WeakValueDictionary

from bot.chat.adapter import Adapter
from bot.chat.courier import Courier
from bot.chat.postroom import Postroom
from bot.chat.progress import Progress
from bot.concurrency import Tasks
from bot.core.events import PostQueued, Record
from bot.core.inputs import Input, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.engine import intake, retention
from bot.engine.catchup import CatchUp
from bot.engine.engine import Engine
from bot.engine.expiry import Expiry
from bot.engine.runner import work_on
from bot.store.database import own
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)
_KEPT_WARM = 64  # threads; any other that nothing is working on costs no memory


class LiveThread(StoredThread):
    def __init__(self, ref: ThreadRef, link: "Link") -> None:
        super().__init__(ref, link.engine.journal, link.policy)
        self.link = link
        self.courier = Courier(self, link.room, lambda: link.catch_up.again(self))
        self.progress = Progress(self, link.room)
        self.caught_up_in: int | None = None  # the connection whose gap has been dealt with
        self._runner: asyncio.Task[None] | None = None

    def committed(self, records: Sequence[Record]) -> None:
        self._wake()
        self.courier.notice({record.event.key for record in records if isinstance(record.event, PostQueued)})
        self.progress.notice(records)
        for listener in self.link.engine.listeners:
            listener(self.state, records)

    def resume(self) -> None:
        """Takes up what an earlier process left."""
        self._wake(recovering=True)
        self.courier.notice(set())
        self.progress.resume()

    def _wake(self, *, recovering: bool = False) -> None:
        run = self.state.run
        prompt = run.open_prompt if run else None
        if prompt:
            self.link.expiry.expect(prompt.opened.expires_at)
        # A run that waits for a person has no task, unless one of its calls is still to be accounted for.
        if run and not self._runner and (not prompt or any(call.acting for call in self.state.unfinished_calls())):
            self._runner = self.link.tasks.spawn(work_on(self, recovering=recovering))
            self._runner.add_done_callback(self._runner_left)

    def _runner_left(self, runner: asyncio.Task[None]) -> None:
        self._runner = None
        if not runner.cancelled():
            self._wake()


class Link:
    """The engine's side of an adapter: it implements `Port`."""

    def __init__(self, engine: Engine, adapter: Adapter, policy: Policy) -> None:
        self.engine, self.adapter, self.policy = engine, adapter, policy
        self.tasks = Tasks()
        self.room = Postroom(adapter, engine.clean, self.tasks.spawn)
        self.catch_up = CatchUp(self)
        self.expiry = Expiry(self)
        self.refusing = asyncio.Lock()
        self._threads: WeakValueDictionary[str, LiveThread] = WeakValueDictionary()
        self._warm: OrderedDict[str, LiveThread] = OrderedDict()
        self._unresumed: set[str] = set()

    @classmethod
    @asynccontextmanager
    async def open(
        cls, engine: Engine, adapter: Adapter, adjust: Callable[[Policy], Policy] = lambda policy: policy
    ) -> AsyncIterator["Link"]:
        """Owns the platform's threads and resumes them. On exit, runs stay as they are, for the next process."""
        link = cls(engine, adapter, adjust(_policy(engine, adapter)))
        with own(engine.settings.data_dir, adapter.name):
            try:
                live = await engine.journal.threads(adapter.name, "live")
                link._unresumed = {ref.key for ref in live}
                link.tasks.spawn(link._resume(live))
                link.tasks.spawn(link.expiry.watch())
                link.tasks.spawn(retention.sweep_daily(link))
                yield link
            finally:
                await link.tasks.close()

    async def _resume(self, live: Sequence[ThreadRef]) -> None:
        for ref in live:
            try:
                await self.thread(ref)
            except Exception:  # one unreadable thread must not strand the others
                log.exception("Cannot resume a thread.", extra={"thread_key": ref.key})

    async def thread(self, ref: ThreadRef) -> LiveThread:
        if (thread := self._threads.get(ref.key)) is None:
            thread = self._threads[ref.key] = LiveThread(ref, self)
        self._warm[ref.key] = thread
        self._warm.move_to_end(ref.key)
        if len(self._warm) > _KEPT_WARM:
            self._warm.popitem(last=False)
        await thread.load()
        if ref.key in self._unresumed:
            self._unresumed.remove(ref.key)
            thread.resume()
        return thread

    async def channel_journal(self, channel: str) -> LiveThread:
        """Holds what a channel was told to remember."""
        return await self.thread(ThreadRef(self.adapter.name, f"#{channel}", channel))

    async def submit(self, item: Input) -> Post | None:
        reply = await intake.submit(self, item)
        return self.room.masked(reply) if reply else None

    async def knows(self, thread: ThreadRef) -> bool:
        loaded = self._threads.get(thread.key)
        return (loaded is not None and loaded.state.since is not None) or await self.engine.journal.has_thread(thread)

    def connected(self) -> None:
        self.room.online.set()
        self.catch_up.connected()

    def disconnected(self) -> None:
        self.catch_up.disconnected()


def _policy(engine: Engine, adapter: Adapter) -> Policy:
    settings = engine.settings
    policy = Policy(
        settings.allowed_users,
        settings.approvers,
        settings.busy_mode,
        settings.max_steers,
        wait_timeout=settings.wait_timeout,
        approve_hint=adapter.limits.approve_hint,
    )
    return replace(policy, allowed=("*",), approvers=()) if adapter.trusted else policy
