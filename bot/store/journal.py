"""What the engine needs from a store. Each call raises `StoreError` if the store fails."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from math import inf
from typing import BinaryIO, Protocol

from bot.core.errors import SetupError, SteerbotError
from bot.core.events import Record, StopRequested
from bot.core.inputs import ThreadRef
from bot.core.policy import Spending
from bot.core.posts import Upload
from bot.core.recall import Recalled
from bot.core.shelf import Shelf
from bot.core.state import Status, Summary, Thread
from bot.core.tenure import Tenure
from bot.store.ledger import Selection, Usage


class AlreadyOwned(SetupError):
    """Another process runs that platform's threads."""


class ValueLost(SteerbotError):
    """A stored value is gone or damaged, so reading it again cannot help."""


@dataclass(frozen=True, slots=True)
class Loaded:
    state: Thread
    position: int  # how many records it was built from
    active_at: float  # the time of the latest that counts as activity


@dataclass(frozen=True, slots=True)
class Append:
    """One transaction's records, which are stored together or not at all."""

    thread: ThreadRef
    position: int  # how many records the thread had when the rule looked at it
    records: Sequence[Record]
    summary: Summary  # of the thread after them
    durable: bool = False  # they must survive a power cut, and not only `kill -9`


@dataclass(frozen=True, slots=True)
class Candidacy:
    """Of a server, which stands by while another has the platform."""

    address: str = ""  # where the others reach it once it leads
    on_standing_by: Callable[[str], None] = lambda leader: None  # hears who leads, whenever that changes


class Journal(Protocol):
    @property
    def shelf(self) -> Shelf: ...

    def own(self, platform: str, candidacy: Candidacy | None = None) -> AbstractAsyncContextManager[Tenure]:
        """Only the holder runs that platform's threads. Raises `AlreadyOwned`.

        A journal that several machines can share lets a caller with a `candidacy` wait for its turn instead.
        """

    async def leader_address(self, platform: str) -> str:
        """That of the holder's `Candidacy`. It is empty if nobody holds the platform."""

    def append(self, append: Append) -> Awaitable[None]:
        """Raises `PositionConflict` if the thread has moved on, and `RecordRefused` for what can never be stored.

        Any other `StoreError` means that nothing was stored, except for `OutcomeUnknown`. The same append may then be
        repeated, and succeeds if the first was stored.
        """

    async def load(self, thread: ThreadRef) -> Loaded:
        """The state that replaying its records gives. It reads no long text that the state has since dropped."""

    async def records(self, thread_key: str) -> list[Record]:
        """All of them, whole, for an audit."""

    async def remove(self, thread: ThreadRef) -> None:
        """With its values and uploads."""

    async def save_value(self, thread: ThreadRef, data: bytes) -> str:
        """Keeps bytes as they are, flushed, for as long as the thread is kept. Returns the key for an event to hold."""

    async def value(self, thread: ThreadRef, key: str) -> bytes:
        """Raises `ValueLost`."""

    async def is_working(self) -> bool:
        """False from a failure until a write succeeds. It then tries one itself, and never raises."""

    async def note_stop(self, thread: ThreadRef, stop: StopRequested) -> None:
        """Keeps a stop that could not be appended for the next process, by a way that needs no room."""

    async def noted_stops(self, threads: Sequence[ThreadRef]) -> dict[ThreadRef, StopRequested]: ...

    async def forget_stop(self, thread: ThreadRef) -> None: ...

    async def save_upload(self, thread: ThreadRef, name: str, data: bytes) -> Upload:
        """Keeps a file that is to be posted."""

    async def local_copy(self, thread: ThreadRef, upload: Upload) -> Upload:
        """With a path on this machine, for an adapter to read."""

    def scratch_file(self) -> AbstractAsyncContextManager[BinaryIO]:
        """An empty file on disk, for what is too large for memory. It goes with the block."""

    async def has_thread(self, thread: ThreadRef) -> bool: ...

    async def thread_of(self, platform: str, message_id: str) -> ThreadRef | None:
        """The thread that has this message, whoever wrote it."""

    async def threads(self, platform: str, status: Status, *, after: float = 0, before: float = inf) -> list[ThreadRef]:
        """By when they were last active, latest first."""

    async def live_threads_in(self, platform: str, channel: str) -> list[ThreadRef]: ...

    async def threads_about(self, topic: str) -> list[ThreadRef]:
        """Those whose live run has this topic, on any platform, latest first."""

    async def threads_due(self, platform: str, now: float) -> list[ThreadRef]:
        """Those whose open prompt or pause has run out."""

    async def next_deadline(self, platform: str, now: float) -> float | None: ...

    async def channels(self, platform: str) -> list[str]: ...

    async def runs(
        self, id_prefix: str, limit: int, selection: Selection | None = None, outcome: str = ""
    ) -> list[tuple[str, ThreadRef]]:
        """Their ids and threads, latest first. The `outcome` of one that has not ended is "live"."""

    async def usage(self, selection: Selection) -> list[Usage]:
        """Oldest first. It is kept when its threads are removed."""

    async def spent_in_channel(self, thread: ThreadRef, now: float) -> float:
        """In dollars, by all runs in that thread's channel, on that day in UTC."""

    async def recall(
        self, words: str, here: ThreadRef, channels: Sequence[str], limit: int, without: Sequence[str] = ()
    ) -> list[Recalled]:
        """From these channels' threads on the platform of `here`, which is left out. The best match comes first.

        It covers what `bot.core.recall.index_change` names, for as long as its thread is kept. The threads whose keys
        are in `without` count as if they were not there.
        """

    async def spent_today(self, now: float) -> Spending:
        """By all runs, on that day in UTC."""

    async def mark(self, name: str) -> float | None:
        """A moment that belongs to no thread, such as how far a platform has been caught up."""

    async def advance_mark(self, name: str, at: float) -> None:
        """A mark never moves back."""

    async def entries(self, scope: str) -> dict[str, str]:
        """Texts that belong to no thread, such as schedules, by name."""

    async def entry(self, scope: str, name: str, *, max_age: float = inf) -> str | None: ...

    async def put_entries(self, values: Mapping[tuple[str, str], str], *, durable: bool = False) -> None:
        """By scope and name, together or not at all. They are not masked."""

    async def remove_entry(self, scope: str, name: str) -> None: ...

    async def remove_old_entries(self, scope: str, *, max_age: float) -> None: ...
