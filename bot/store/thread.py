"""A thread in memory. Its transactions run one at a time, and one that is not stored leaves no trace."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import TypeAlias, TypeVar

from bot.core.clock import Clock
from bot.core.drafts import Delta
from bot.core.errors import StoreError
from bot.core.events import Event, Record
from bot.core.fold import replay
from bot.core.inputs import ThreadRef
from bot.core.masking import Mask
from bot.core.policy import Policy
from bot.core.state import Thread
from bot.core.transaction import Transaction
from bot.store.journal import Append, Journal

T = TypeVar("T")
# Hears each stored transaction, with the state after it. It must not block or raise.
Listener: TypeAlias = Callable[[Thread, Sequence[Record]], None]
Viewer: TypeAlias = Callable[[Delta], None]  # sees the reply that is being written, under the same rules
log = logging.getLogger(__name__)
_RETRY_SECONDS = 1.0
_REPLAY_INLINE = 1_000  # records; more than this are replayed off the event loop


class Interrupted(Exception):
    """The condition given to `cancel_when` came true, and the work has been cancelled."""


class StoredThread:
    """Outside a transaction, `state` may be one write ahead of the disk: fit to cancel work by, never to start it.

    A failed write replaces `state`, so nothing in it may be kept across an `await`.
    """

    def __init__(self, ref: ThreadRef, journal: Journal, policy: Policy, clock: Clock, mask: Mask) -> None:
        self.state = Thread(ref)
        self.policy = policy
        self.clock = clock
        self.mask = mask
        self.listeners: list[Listener] = []
        self.viewers: list[Viewer] = []
        self.unmasked: dict[str, str] = {}  # in memory only: the arguments of the live run's calls that had a secret
        self._journal = journal
        self._lock = asyncio.Lock()
        self._position: int | None = None  # how many records `state` holds; None until they are read
        self._watchers: list[Callable[[], None]] = []  # woken in order, so that a schedule can be repeated

    @property
    def ref(self) -> ThreadRef:
        return self.state.ref

    @property
    def is_stored(self) -> bool:
        """Whether `state` is exactly what the journal has."""
        return self._position is not None and not self._lock.locked()

    def show(self, delta: Delta) -> None:
        for viewer in self.viewers:
            viewer(delta)

    async def load(self) -> None:
        if self._position is None:
            await self.transact(lambda tx: None)

    async def transact(self, rule: Callable[[Transaction], T], *, durable: bool = False) -> T:
        async with self._lock:
            position = await self._replay() if self._position is None else self._position
            tx = Transaction(self.state, self.policy, self.clock.now(), self.mask)
            try:
                result = rule(tx)
                if tx.records:
                    await self._store(Append(self.ref, position, tx.records, self.state.summary, durable))
            except Exception:
                await self._replay()
                raise
            return result

    async def commit(self, rule: Callable[[Transaction], T], *, durable: bool = False) -> T:
        """As `transact`, for work that nobody will send again: it waits for a full or failing disk to recover."""
        while True:
            try:
                return await self.transact(rule, durable=durable)
            except StoreError as error:
                log.error("%s Retrying.", error, extra={"thread_key": self.ref.key})
                await asyncio.sleep(_RETRY_SECONDS)

    async def record(self, *events: Event) -> None:
        """Commits facts that need no decision."""

        def emit(tx: Transaction) -> None:
            for event in events:
                tx.emit(event)

        await self.commit(emit)

    async def _store(self, append: Append) -> None:
        written = asyncio.ensure_future(self._journal.append(append))
        self.check_conditions()  # a stop need not wait for the disk to start cancelling
        try:
            await asyncio.shield(written)
        finally:
            while not written.done():  # cancelled, but the lock must be held until the write's outcome is known
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([written])
            if written.exception():
                self._position = None
            else:
                self._position = append.position + len(append.records)
                if self.state.run is None:
                    self.unmasked.clear()
                for listener in tuple(self.listeners):
                    listener(self.state, append.records)

    async def _replay(self) -> int:
        self._position = None
        records = await self._journal.records(self.ref.key)
        if len(records) < _REPLAY_INLINE:
            self.state = replay(self.ref, records)
        else:
            self.state = await asyncio.to_thread(replay, self.ref, records)
        self._position = len(records)
        self.check_conditions()
        return self._position

    async def erase_if_idle(self, erase_files: Callable[[], Awaitable[None]], idle_since: float) -> None:
        async with self._lock:
            records = await self._journal.records(self.ref.key)
            was_active = any(record.is_activity and record.at > idle_since for record in records)
            if not was_active and replay(self.ref, records).status == "idle":
                self._position = None
                await erase_files()
                await self._journal.remove(self.ref)
                await self._replay()

    def check_conditions(self) -> None:
        """Every change to `state` does this. Call it when anything else that a condition reads has changed."""
        for watcher in tuple(self._watchers):
            watcher()

    @contextmanager
    def _watching(self, watcher: Callable[[], None]) -> Iterator[None]:
        self._watchers.append(watcher)
        try:
            yield
        finally:
            self._watchers.remove(watcher)

    async def changed(self) -> None:
        change = asyncio.Event()
        with self._watching(change.set):
            await change.wait()

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    @asynccontextmanager
    async def cancel_when(self, condition: Callable[[], object]) -> AsyncIterator[None]:
        """Cancels the body as soon as `condition` holds, and raises `Interrupted` once the body has unwound."""
        if condition():
            raise Interrupted
        scope = asyncio.timeout(None)

        def check() -> None:
            if scope.when() is None and condition():
                scope.reschedule(0)

        try:
            with self._watching(check):
                async with scope:
                    yield
        except TimeoutError:
            if scope.expired():
                raise Interrupted from None
            raise
