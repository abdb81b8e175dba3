"""What people do, as adapters report it. Raw payloads stop at the adapter."""

from dataclasses import dataclass
from typing import TypeAlias

MAX_FILE_BYTES = 10 * 2**20  # of a file that the bot sends
MAX_INCOMING_BYTES = 100 * 2**20  # of one that it is sent
TERMINAL = "terminal"  # the channel of every thread in a terminal
UNPLACED = "~"  # begins the id of a thread that its platform does not have yet


@dataclass(frozen=True, slots=True)
class ThreadRef:
    """One conversation. `id` is unique on its platform; `channel` selects settings and shares a rate budget."""

    platform: str
    id: str
    channel: str
    direct: bool = False
    alias: str = ""  # the id that it had before its platform had it, by which it is still stored

    @property
    def key(self) -> str:
        return f"{self.platform}:{self.alias or self.id}"

    @property
    def nearest(self) -> "ThreadRef":
        """Itself or, while its platform does not have it, its whole channel."""
        return ThreadRef(self.platform, self.channel, self.channel) if self.id.startswith(UNPLACED) else self


@dataclass(frozen=True, slots=True)
class Person:
    id: str
    name: str
    groups: tuple[str, ...] = ()  # ids of roles or user groups
    member: bool = True  # False for guests, outsiders, and strangers in DMs
    bot: bool = False


@dataclass(frozen=True, slots=True)
class Attachment:
    name: str
    url: str  # whatever the adapter needs to download it
    size: int
    media_type: str = ""
    id: str = ""  # the platform's, if the adapter needs that too
    is_speech: bool = False  # a voice note or a clip, whose words are the message


@dataclass(frozen=True, slots=True)
class Quote:
    """What comes with a message besides its author's words: another message, a table or a link's preview."""

    author: Person
    text: str
    files: tuple[Attachment, ...] = ()
    unreadable: tuple[str, ...] = ()  # as in `Message`; these hold its author's words too, such as a file's name


PREVIEW = Person("", "a link's preview", member=False, bot=True)


@dataclass(frozen=True, slots=True)
class Message:
    """A message, or its current text after an edit. Times are seconds since the epoch, on the platform's clock."""

    thread: ThreadRef  # for a top-level channel message, the thread that a reply to it would open
    id: str  # unique on its platform, and enough for the adapter to find the message again
    author: Person
    text: str  # decoded, without the bot's own mention
    at: float
    names_bot: bool = False
    opens_with_other: bool = False  # its first word mentions someone else, or it is a reply to them
    has_earlier: bool = False  # it is a reply in a thread, so there may be messages before it
    files: tuple[Attachment, ...] = ()
    edited_at: float | None = None
    quotes: tuple[Quote, ...] = ()
    unreadable: tuple[str, ...] = ()  # each part that was left out and why, continuing "I could not read ..."

    def as_quotes(self) -> tuple[Quote, ...]:
        return Quote(self.author, self.text, self.files, self.unreadable), *self.quotes


@dataclass(frozen=True, slots=True)
class Previews:
    """What the platform added to a message a moment after it was sent."""

    message_id: str
    quotes: tuple[Quote, ...]


@dataclass(frozen=True, slots=True)
class Deletion:
    message_id: str


@dataclass(frozen=True, slots=True)
class Reaction:
    message_id: str
    author: Person
    emoji: str  # Unicode, without a skin tone or variation selector
    at: float
    is_ours: bool = False  # only for the bot's own 🛑, and only from `Adapter.reactions`


@dataclass(frozen=True, slots=True)
class Click:
    action: str  # a `Button.action`, which names its own thread
    author: Person
    at: float


@dataclass(frozen=True, slots=True)
class SlashCommand:
    """A platform's own command. `thread` is None where it was used outside a thread, or the platform does not say."""

    id: str
    channel: str
    thread: ThreadRef | None
    author: Person
    text: str  # the command's name and its text, such as "later run the tests"
    at: float
    bot_is_present: bool = True  # commands also work where the bot can neither read nor post


@dataclass(frozen=True, slots=True)
class Shortcut:
    """Someone handed a message to the bot from that message's menu."""

    id: str
    author: Person
    at: float
    target: Message | None  # None where the bot can neither read nor post


@dataclass(frozen=True, slots=True)
class Closure:
    """The bot can no longer be seen in a channel, or in one of its threads."""

    channel: str
    reason: str  # a sentence
    thread_id: str = ""


Input: TypeAlias = Message | Previews | Deletion | Reaction | Click | SlashCommand | Shortcut | Closure


def place_marker(thread_id: str) -> str:
    """What `Journal.thread_of` takes in place of a message's id, to find a thread that is stored by an alias."""
    return f"thread {thread_id}"
