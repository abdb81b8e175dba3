"""The port between the engine and a chat platform."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import BinaryIO, Literal, Protocol, TypeAlias

from bot.core.drafts import Delta
from bot.core.errors import SteerbotError
from bot.core.inputs import Attachment, Input, Message, Person, Reaction, ThreadRef
from bot.core.posts import Block, Emoji, Post

Operation: TypeAlias = Literal[
    "send", "edit", "delete", "react", "read", "reactions", "download", "whisper", "status", "audience"
]
Activity: TypeAlias = Literal["working", "waiting", "idle"]
Echo: TypeAlias = Literal["post", "edit", "reaction"]
CLOCK_SKEW = 120  # seconds by which a platform's clock may differ from ours


class RateLimited(SteerbotError):
    """Nothing happened; the same call may be made again after `retry_after` seconds."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(f"Rate limited for {retry_after:g} s.")
        self.retry_after = retry_after


class Unreachable(SteerbotError):
    """A passing failure. The call may or may not have taken effect."""


class Refused(SteerbotError):
    """The platform will not do this, however often it is asked."""


class ShutOut(Refused):
    """Nothing at all can be posted there: the place is archived, locked or gone, or the bot is not in it."""


@dataclass(frozen=True, slots=True)
class Rate:
    per_second: float
    burst: int
    shared_by: Literal["bot", "channel", "thread"] = "bot"
    quota: int = 0  # if set, also no more than this many in any `window` seconds
    window: float = 60


@dataclass(frozen=True, slots=True)
class Limits:
    """How platforms differ, as data."""

    max_size: int  # of one message: the sum of `Adapter.size` over its blocks, with room left for mentions
    rates: Mapping[Operation, Rate] = field(default_factory=dict)  # an operation without one is not paced
    card_interval: float = 0.0  # seconds between edits of one card
    tables: bool = True  # whether Markdown tables render
    streams: bool = False  # whether drafts go to `Adapter.show_delta`, and not to the card
    stop_hint: str = "Reply stop to stop."
    approve_hint: str = "React ✅ to approve or ❌ to deny."
    deaf_hint: str = "Check that the platform is set up to send the bot its events."
    click_hint: str = "Check that the platform is set up to send the bot its clicks."
    max_files: int = 1  # in one post
    has_indicator: bool = False  # whether `Adapter.show_activity` asks the platform for anything
    activity_seconds: float = 0  # how often "working" must be shown again; 0 if it stays
    whispers_in_place: bool = False  # a whisper shows beside its message, so it can stand in for a reaction
    has_private_threads: bool = False  # so `Adapter.may_read` can differ between the threads of one channel
    sees_gaps: bool = False  # no event is missed between `Port.connected` and `Port.disconnected`


@dataclass(frozen=True, slots=True)
class Endpoint:
    """Where an adapter takes its platform's events over HTTP."""

    host: str
    port: int
    path: str
    settings: str  # the names of those that choose it

    def explain(self, error: Exception) -> str:
        return f"Cannot listen on {self.host}:{self.port} ({error}). Change {self.settings}."


@dataclass(frozen=True, slots=True)
class Sent:
    id: str  # as in `Message.id`
    at: float


@dataclass(frozen=True, slots=True)
class Reading:
    """What people did in one thread."""

    messages: Sequence[Message]
    reactions: Mapping[str, Sequence[Reaction]] = field(default_factory=dict)  # of the messages that came with them


@dataclass(frozen=True, slots=True)
class Survey:
    """What people wrote anywhere."""

    messages: Sequence[Message]
    covered: Collection[str] = ()  # ids of threads that are known to have no other new message


class Port(Protocol):
    """The engine, as an adapter sees it."""

    async def submit(self, item: Input) -> Post | None:
        """Store and route one input; acknowledge it only if this returns. Repeats are harmless.

        For a click, a command or a shortcut, the result is a reply for that person alone: plain blocks and buttons.
        """

    async def knows(self, thread: ThreadRef) -> bool:
        """Whether this is one of the bot's threads, or may become one; lets an adapter skip look-ups for other talk."""

    def connected(self) -> None:
        """Events are flowing, for the first time or after a gap in which some may have been missed."""

    def disconnected(self) -> None: ...

    def resumed(self) -> None:
        """In place of `connected`, once the platform has replayed all that happened since `disconnected`."""

    def heard(self, echo: Echo | None = None) -> None:
        """Any event has arrived, whether or not it is for the bot. `echo` is for one of the bot's own doings."""

    def deaf(self) -> None:
        """Though the connection is up, people have written and no event came."""


class Adapter(ABC):
    """One platform. Calls make one attempt and raise `RateLimited`, `Unreachable` or `Refused`; the engine retries."""

    name: str
    limits: Limits
    endpoint: Endpoint | None = None  # a process that stands by listens there, and passes each POST to the leader
    trusted: bool = False  # whoever can reach it already owns the process, so the allow list does not apply

    @abstractmethod
    async def run(self, port: Port) -> None:
        """Connect and feed `port` until cancelled, or until input ends. Raises `SetupError` if retrying cannot help."""

    @abstractmethod
    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        """Post one message, marked with `key` (at most 25 characters) so that `find` can recognise it."""

    @abstractmethod
    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None: ...

    @abstractmethod
    async def react(self, message_id: str, emoji: Emoji) -> None: ...

    def size(self, block: Block) -> int:
        """How much of `Limits.max_size` the block takes once it is escaped and framed."""
        return len(block.text)

    async def find(self, thread: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        """The message that an earlier `send` of this post and key made after `since`, if it got through.

        A card's text has changed since then, so only its first button is given.
        """
        return None

    async def open_thread(self, channel: str, post: Post, key: str) -> ThreadRef:
        """Post at the top level of a channel, and return the thread under that message."""
        raise Refused(f"{self.name} cannot open a thread.")

    def thread_under(self, message_id: str) -> str:
        """The id of the thread that hangs from a message at the top level of a channel."""
        return message_id

    async def delete(self, thread: ThreadRef, message_id: str) -> None:
        """Remove one of the bot's own messages."""
        return

    async def whisper(self, message: Message, text: str) -> None:
        """Tell the message's author something in plain text, privately where the platform can.

        For a reaction, `message` has the id of what was reacted to, and the person who reacted as its author.
        """
        raise Refused(f"{self.name} has no private replies.")

    async def current(self, person: Person, thread: ThreadRef) -> Person:
        """The person with the groups and membership that they have now."""
        return person

    async def may_read(self, person: Person, thread: ThreadRef) -> bool:
        """Whether the platform would show them the thread. False if in doubt."""
        return self.trusted

    def link_to(self, thread: ThreadRef) -> str:
        """An https URL that opens it, if there is one."""
        return ""

    async def may_recall(self, thread: ThreadRef, here: ThreadRef) -> bool:
        """Whether it may be quoted in `here`. A DM, a private channel or a private thread never shows elsewhere."""
        return thread.channel == here.channel

    async def show_activity(self, thread: ThreadRef, activity: Activity) -> None:
        """Set the platform's own busy indicator, if it has one."""
        return

    def show_delta(self, thread: ThreadRef, delta: Delta) -> None:
        """With `Limits.streams`: more of the reply that is being written. It must not block or raise."""
        return

    async def history(self, thread: ThreadRef, since: float) -> list[Message]:
        """The thread's messages from `since` on, oldest first, other bots' included and our own left out."""
        return []

    async def missed(self, since: float, channels: Sequence[str]) -> list[Message]:
        """Messages from `since` on that may be for the bot, oldest first, in `channels` and any other it can see."""
        return []

    async def reread(self, thread: ThreadRef, since: float, watched: Sequence[str]) -> Reading:
        """`history`, with the reactions on any `watched` message that the same requests return."""
        return Reading(await self.history(thread, since))

    async def survey(self, since: float, channels: Sequence[str], skip: Collection[str] = ()) -> Survey:
        """`missed`, for a platform that can tell which threads are quiet. Those in `skip` are being read already."""
        return Survey(await self.missed(since, channels))

    async def reactions(self, message_id: str) -> list[Reaction]:
        """The reactions that people have on a message now, and the bot's own 🛑."""
        return []

    async def download(self, file: Attachment) -> bytes:
        """The file's bytes; `Refused` past `MAX_INCOMING_BYTES`."""
        raise Refused(f"{self.name} cannot fetch files.")

    async def download_to(self, file: Attachment, into: BinaryIO) -> None:
        """`download` that need not hold the file in memory."""
        await asyncio.to_thread(into.write, await self.download(file))

    async def transcript(self, file: Attachment) -> str:
        """The platform's own, of a file that `is_speech`; empty if it has none."""
        return ""

    async def files_of(self, sent: Sent) -> list[Attachment]:
        """Those of one of the bot's own posts, so that `steerbot doctor --live` can try a download."""
        return []
