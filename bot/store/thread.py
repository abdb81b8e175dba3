"""A thread in memory. Its transactions run one at a time, and one that is not stored leaves no trace.

Only a stop does: it is held in the state, and every later transaction begins with it until one is stored.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from copy import deepcopy
from functools import partial
from typing import TypeAlias, TypeVar

from bot.core.clock import Clock
from bot.core.drafts import Delta
from bot.core.errors import Replaced, StoreError
from bot.core.events import Event, Record, StopRequested
from bot.core.fold import apply
from bot.core.inputs import ThreadRef
from bot.core.masking import Mask, masked_bytes
from bot.core.policy import Policy
from bot.core.rules import runs
from bot.core.state import Thread
from bot.core.tenure import Tenure
from bot.core.transaction import Transaction
from bot.store.appending import SLOW_SECONDS, for_certain, if_slow
from bot.store.images import Images
from bot.store.journal import Append, Journal

T = TypeVar("T")
# Hears each stored transaction, with the state after it. It must not block or raise.
Listener: TypeAlias = Callable[[Thread, Sequence[Record]], None]
Viewer: TypeAlias = Callable[[Delta], None]  # sees the reply that is being written, under the same rules
log = logging.getLogger(__name__)
_RETRY_SECONDS = 1.0


class Interrupted(Exception):
    """The condition given to `cancel_when` came true, and the work has been cancelled."""


class StoredThread:
    """Outside a transaction, `state` may be one write ahead of the disk: fit to cancel work by, never to start it.

    A failed write replaces `state`, so nothing in it may be kept across an `await`.
    """

    def __init__(
        self, ref: ThreadRef, journal: Journal, policy: Policy, clock: Clock, mask: Mask, tenure: Tenure | None = None
    ) -> None:
        self.state = Thread(ref)
        self.tenure = tenure or Tenure(ref.platform)
        self.platform_policy = policy  # replaced when the settings change
        self.clock = clock
        self.mask = mask
        self.listeners: list[Listener] = []
        self.viewers: list[Viewer] = []
        self.unmasked: dict[str, str] = {}  # in memory only: the arguments of the live run's calls that had a secret
        self.images = Images(journal, ref)
        self.held_stop: StopRequested | None = None
        self.on_stop_held: Callable[[StoredThread], None] = lambda thread: None
        self._journal = journal
        self._lock = asyncio.Lock()
        self._position: int | None = None  # how many records `state` holds; None until they are read
        self._watchers: list[Callable[[], None]] = []  # woken in order, so that a schedule can be repeated

    @property
    def ref(self) -> ThreadRef:
        return self.state.ref

    @property
    def policy(self) -> Policy:
        return self.platform_policy.in_channel(self.ref.channel)

    @property
    def is_stored(self) -> bool:
        """Whether `state` is exactly what the journal has."""
        return self._position is not None and not self._lock.locked() and not self.held_stop

    def show(self, delta: Delta) -> None:
        for viewer in self.viewers:
            viewer(delta)

    async def load(self) -> None:
        if self._position is not None:
            return
        patience = SLOW_SECONDS if self.state.run and self.tenure.can_end else None
        try:
            async with asyncio.timeout(patience), self._lock:
                if self._position is None:
                    await self._replay()
        except (StoreError, TimeoutError):
            if not self.state.run:  # a live run must stay within reach of a stop
                raise

    async def save_value(self, data: bytes) -> str:
        """Keeps bytes that are too large for an event, with secrets masked. Returns the key for an event to hold."""
        return await self._journal.save_value(self.ref, await asyncio.to_thread(masked_bytes, data, self.mask))

    async def value(self, key: str) -> bytes:
        """Raises `ValueLost`."""
        return await self._journal.value(self.ref, key)

    async def transact(self, rule: Callable[[Transaction], T], *, durable: bool = False) -> T:
        """Raises `Replaced` once the tenure is over, even for a rule that only reads."""
        async with self._lock:
            self.tenure.check()
            try:
                position = await self._replay() if self._position is None else self._position
            except StoreError:
                if durable:  # as every stop is
                    self.look_for_stop(rule)
                raise
            tx = self._begin(self.state)
            try:
                if self.held_stop:
                    runs.request_stop(tx, self.held_stop)
                result = rule(tx)
                if tx.records:
                    await self._store(tx, position, durable=durable or bool(self.held_stop))
            except Replaced:
                raise
            except Exception:
                await self._replay()
                raise
            return result

    def _begin(self, state: Thread) -> Transaction:
        return Transaction(state, self.policy, self.clock.now(), self.mask)

    def look_for_stop(self, rule: Callable[[Transaction], object]) -> None:
        """For when the journal cannot even be read, so the rule is tried on a copy of what was last known."""
        if self.state.run and not self.held_stop:
            trial = self._begin(deepcopy(self.state))
            with suppress(Exception):  # the copy may already hold what the rule does
                rule(trial)
            self.hold_stop(runs.stop_made_by(trial))

    def hold_stop(self, stop: StopRequested | None) -> None:
        """Makes a stop count though the journal does not have it."""
        if stop and stop != self.held_stop:
            self.held_stop = stop
            self._show_held_stop()
            self.on_stop_held(self)

    def _show_held_stop(self) -> None:
        if self.held_stop:
            apply(self.state, self.held_stop, self.clock.now())
        self.check_conditions()

    async def commit(self, rule: Callable[[Transaction], T], *, durable: bool = False) -> T:
        """As `transact`, for work that nobody will send again: it waits for a full or failing disk to recover."""
        while True:
            try:
                return await self.transact(rule, durable=durable)
            except Replaced:
                raise
            except StoreError as error:
                log.error("%s Retrying.", error, extra={"thread_key": self.ref.key})
                await asyncio.sleep(_RETRY_SECONDS)

    async def record(self, *events: Event) -> None:
        """Commits facts that need no decision."""

        def emit(tx: Transaction) -> None:
            for event in events:
                tx.emit(event)

        await self.commit(emit)

    async def _store(self, tx: Transaction, position: int, *, durable: bool) -> None:
        append = Append(self.ref, position, tx.records, self.state.summary, durable)
        carried_stop = self.held_stop
        own_stop = runs.stop_made_by(tx)
        written = asyncio.ensure_future(for_certain(partial(self._journal.append, append), self.tenure))
        self.check_conditions()  # a stop need not wait for the disk to start cancelling
        try:
            with if_slow(partial(self.hold_stop, own_stop)) if own_stop and self.tenure.can_end else nullcontext():
                await asyncio.shield(written)
        finally:
            while not written.done():  # cancelled, but the lock must be held until the write's outcome is known
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([written])
            if written.exception():
                self._position = None
                self.hold_stop(own_stop)
            else:
                if self.held_stop in (carried_stop, own_stop):  # another may have come during the write
                    self.held_stop = None
                self._position = append.position + len(append.records)
                if self.state.run is None:
                    self.unmasked.clear()
                for listener in tuple(self.listeners):
                    listener(self.state, append.records)

    async def _replay(self) -> int:
        self._position = None
        loaded = await self._journal.load(self.ref)
        self.state = loaded.state
        self._position = loaded.position
        self._show_held_stop()
        return loaded.position

    async def erase_if_idle(self, erase_files: Callable[[], Awaitable[None]], idle_since: float) -> None:
        async with self._lock:
            loaded = await self._journal.load(self.ref)
            self.tenure.check()
            if loaded.active_at <= idle_since and loaded.state.status == "idle":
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
