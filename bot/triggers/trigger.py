"""A trigger, whether from `steerbot.toml` or from chat, and what is stored of its past."""

import hashlib
from dataclasses import dataclass

from bot.config.triggers import TriggerEntry
from bot.core.inputs import UNPLACED, Person, ThreadRef
from bot.core.spec import LoopJob, RunSpec
from bot.core.times import Timing

_CLOCK_SKEW = 5


@dataclass(frozen=True, slots=True)
class Trigger:
    name: str
    platform: str
    channel: str
    owner: Person
    task: str = ""
    loop: int = 0
    quiet: bool = False
    timing: Timing | None = None
    origin: ThreadRef | None = None  # the thread in which someone asked for it
    is_private: bool = False  # that thread is, so it runs and shows only there
    from_bot: tuple[str, ...] = ()
    match: str = ""
    key: str = ""
    max_threads: int = 0

    @classmethod
    def configured(cls, name: str, entry: TriggerEntry) -> "Trigger":
        """Without its secret."""
        platform, _, channel = entry.channel.partition(":")
        return cls(
            name=name,
            platform=platform,
            channel=channel,
            owner=Person(entry.owner[0], f"the owner of {name}"),
            task=entry.task,
            loop=entry.loop,
            quiet=entry.quiet,
            timing=entry.timing,
            from_bot=entry.from_bot,
            match=entry.match,
            key=entry.key,
            max_threads=entry.max_threads,
        )

    @property
    def spec(self) -> RunSpec:
        return RunSpec(job=LoopJob(limit=self.loop)) if self.loop else RunSpec()

    @property
    def work(self) -> str:
        return self.task or f"The loop, for up to {self.loop:,} iterations"

    def shows_in(self, thread: ThreadRef | None) -> bool:
        return not self.is_private or bool(thread and self.origin and thread.id == self.origin.id)

    def thread_for(self, subject: str) -> ThreadRef:
        """The same for the same subject, so that whatever is repeated after a crash finds what it did before."""
        origin = self.origin
        if origin and (self.is_private or origin.direct or origin.id == origin.channel):  # it gets no thread of its own
            return origin
        return ThreadRef(self.platform, UNPLACED + digest(self.name, self.channel, subject), self.channel)


@dataclass(frozen=True, slots=True)
class Storm:
    """Events that came too fast to have runs of their own."""

    began: float
    latest: float
    count: int = 0
    samples: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Start:
    at: float
    opened_thread: bool


@dataclass(frozen=True, slots=True)
class Standing:
    since: float  # when it was first known
    resumed_at: float = 0
    schedule: Trigger | None = None  # if it came from chat
    timing: Timing | None = None  # by which `due` was worked out
    due: float | None = None  # its earliest time that has not fired
    requested_at: float = 0  # of a Run now that has not fired
    paused: str = ""  # why
    pauses: int = 0
    failures: int = 0  # in a row
    live: tuple[ThreadRef, ...] = ()  # of firings whose ending has not been counted
    starts: tuple[Start, ...] = ()  # recent ones, by events
    storm: Storm | None = None

    @property
    def known_from(self) -> float:
        return self.since - _CLOCK_SKEW

    @property
    def heeds_from(self) -> float:
        """Catch-up must not fire on what a bot posted before the trigger was there, or during a pause."""
        return max(self.since, self.resumed_at) - _CLOCK_SKEW


def digest(*parts: str) -> str:
    return hashlib.blake2s(repr(parts).encode(errors="replace"), digest_size=10).hexdigest()
