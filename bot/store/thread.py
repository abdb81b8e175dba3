"""A thread in memory. Its transactions run one at a time, and one that is not stored leaves no trace."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager, suppress
from typing import TypeVar

from bot.core.errors import StoreError
from bot.core.events import CaughtUp, Record
from bot.core.fold import apply
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.core.state import Thread
from bot.core.transaction import Tx
from bot.store.journal import Journal

T = TypeVar("T")
log = logging.getLogger(__name__)
_RETRY_SECONDS = 1.0
_REPLAY_INLINE = 1_000  # records; more than this are replayed off the event loop


class Interrupted(Exception):
    """The condition given to `unless` came true, and the work has been cancelled."""


def replay(ref: ThreadRef, records: Sequence[Record]) -> Thread:
    thread = Thread(ref)
    for record in records:
        apply(thread, record.event, record.at)
    return thread


class StoredThread:
    """Outside a transaction, `state` may be one write ahead of the disk: fit to cancel work by, never to start it.

    A failed write replaces `state`, so nothing in it may be kept across an `await`.
    """

    def __init__(self, ref: ThreadRef, journal: Journal, policy: Policy) -> None:
        self.state = Thread(ref)
        self.policy = policy
        self._journal = journal
        self._lock = asyncio.Lock()
        self._loaded = False
        self._watchers: list[Callable[[], None]] = []  # woken in order, so that a schedule can be repeated

    def committed(self, records: Sequence[Record]) -> None:
        """Called after each stored transaction."""

    async def load(self) -> None:
        if not self._loaded:
            await self.transact(lambda tx: None)

    async def transact(self, rule: Callable[[Tx], T], *, durable: bool = False) -> T:
        async with self._lock:
            if not self._loaded:
                await self._replay()
            tx = Tx(self.state, self.policy, time.time())
            try:
                result = rule(tx)
                if tx.records:
                    await self._store(tx.records, durable)
            except Exception:
                self._loaded = False
                await self._replay()
                raise
            return result

    async def persist(self, rule: Callable[[Tx], T], *, durable: bool = False) -> T:
        """For work that nobody will send again: waits for a full or failing disk to recover."""
        while True:
            try:
                return await self.transact(rule, durable=durable)
            except StoreError as error:
                log.error("%s Retrying.", error, extra={"thread_key": self.state.ref.key})
                await asyncio.sleep(_RETRY_SECONDS)

    async def _store(self, records: Sequence[Record], durable: bool) -> None:
        written = self._journal.append(self.state, records, durable=durable)
        self._notify()  # a stop need not wait for the disk to start cancelling
        try:
            await asyncio.shield(written)
        finally:
            while not written.done():  # cancelled, but the lock must be held until the write's outcome is known
                with suppress(asyncio.CancelledError):
                    await asyncio.wait([written])
            if written.exception():
                self._loaded = False
            else:
                self.committed(records)

    async def _replay(self) -> None:
        ref, records = self.state.ref, await self._journal.records(self.state.ref.key)
        self.state = (
            replay(ref, records) if len(records) < _REPLAY_INLINE else await asyncio.to_thread(replay, ref, records)
        )
        self._loaded = True
        self._notify()

    async def erase_if_idle(self, erase_files: Callable[[], Awaitable[None]], idle_since: float) -> None:
        async with self._lock:
            records = await self._journal.records(self.state.ref.key)
            active = any(record.at > idle_since and not isinstance(record.event, CaughtUp) for record in records)
            if not active and replay(self.state.ref, records).status == "idle":
                self._loaded = False
                await erase_files()
                await self._journal.remove(self.state.ref)
                await self._replay()

    def _notify(self) -> None:
        for watcher in tuple(self._watchers):
            watcher()

    async def changed(self) -> None:
        change = asyncio.Event()
        self._watchers.append(change.set)
        try:
            await change.wait()
        finally:
            self._watchers.remove(change.set)

    async def until(self, condition: Callable[[], object]) -> None:
        while not condition():
            await self.changed()

    @asynccontextmanager
    async def unless(self, condition: Callable[[], object]) -> AsyncIterator[None]:
        """Cancels the body as soon as `condition` holds, and raises `Interrupted` once the body has unwound."""
        if condition():
            raise Interrupted
        scope = asyncio.timeout(None)

        def check() -> None:
            if scope.when() is None and condition():
                scope.reschedule(0)

        self._watchers.append(check)
        try:
            async with scope:
                yield
        except TimeoutError:
            if scope.expired():
                raise Interrupted from None
            raise
        finally:
            self._watchers.remove(check)
