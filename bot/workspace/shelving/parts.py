"""The items that a saved folder is made of, and the way to them from a thread that blocks."""

import asyncio
import secrets
from collections import deque
from collections.abc import Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, Protocol, TypeVar

from bot.workspace.base import WorkspaceError
from bot.workspace.halting import Check, haltable

T = TypeVar("T")

PART = "part-"
PART_BYTES = 4 * 2**20  # a bundle may pass this by one chunk
_IN_FLIGHT = 3
_CHECK_INTERVAL = 0.02


class Damaged(WorkspaceError):
    def __init__(self, how: str) -> None:
        super().__init__(f"The saved files are damaged: {how}. Restore the database, or start a new thread.")


class PartGone(Damaged):
    """Where several write, it only means that a newer save has replaced the one that was being read."""

    def __init__(self) -> None:
        super().__init__("a part of them is missing")


class Manifest(NamedTuple):
    """The names of a save's parts."""

    base: tuple[str, ...] = ()  # of a listing
    delta: tuple[str, ...] = ()  # of one with what has changed since the base
    bundles: tuple[str, ...] = ()

    @property
    def names(self) -> set[str]:
        return {*self.base, *self.delta, *self.bundles}


class Parts(Protocol):
    async def get(self, name: str) -> bytes | None: ...

    async def put(self, name: str, data: bytes) -> None: ...


class Transfer:
    """Keeps a few parts on their way while its caller reads or writes the disk. All calls block."""

    def __init__(self, parts: Parts, loop: asyncio.AbstractEventLoop, check: Check) -> None:
        self.check = check
        self._parts = parts
        self._loop = loop
        self._sending: deque[Future[None]] = deque()
        self._unfinished: set[Future[Any]] = set()

    def send(self, data: bytes) -> str:
        """Returns the new part's name. It is stored once `flush` has returned."""
        if len(self._sending) >= _IN_FLIGHT:
            self._result(self._sending.popleft())
        name = f"{PART}{secrets.token_hex(8)}"
        self._sending.append(self._start(self._parts.put(name, data)))
        return name

    def flush(self) -> None:
        while self._sending:
            self._result(self._sending.popleft())

    def fetch(self, names: Iterable[str]) -> Iterator[bytes]:
        coming: deque[Future[bytes | None]] = deque()
        for name in names:
            coming.append(self._start(self._parts.get(name)))
            if len(coming) >= _IN_FLIGHT:
                yield self._part(coming.popleft())
        while coming:
            yield self._part(coming.popleft())

    def abandon(self) -> None:
        for future in self._unfinished:
            future.cancel()

    def _part(self, future: Future[bytes | None]) -> bytes:
        data = self._result(future)
        if data is None:
            raise PartGone
        return data

    def _start(self, call: Coroutine[Any, Any, T]) -> Future[T]:
        future = asyncio.run_coroutine_threadsafe(call, self._loop)
        self._unfinished.add(future)
        return future

    def _result(self, future: Future[T]) -> T:
        while not wait([future], _CHECK_INTERVAL).done:
            self.check()
        self._unfinished.remove(future)
        return future.result()


async def transferring(parts: Parts, work: Callable[[Transfer], T]) -> T:
    """Runs `work` in a thread, and returns once all that it sent is stored."""
    loop = asyncio.get_running_loop()

    def run(check: Check) -> T:
        transfer = Transfer(parts, loop, check)
        try:
            result = work(transfer)
            transfer.flush()
            return result
        finally:
            transfer.abandon()

    return await haltable(run)


def split(data: bytes) -> list[bytes]:
    return [data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)]
