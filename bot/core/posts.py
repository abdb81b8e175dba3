"""What the bot says, in no platform's format."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Literal, TypeAlias

PostKind: TypeAlias = Literal["answer", "notice", "question", "approval", "card"]


class Emoji(StrEnum):
    """Every reaction that the bot adds or understands."""

    APPROVE = "✅"
    DENY = "❌"
    THUMBS_UP = "👍"
    THUMBS_DOWN = "👎"
    STOP = "🛑"
    STORED = "👀"
    READ = "🧭"
    QUEUED = "⏭️"
    OVERHEARD = "👂"


APPROVING = (Emoji.APPROVE, Emoji.THUMBS_UP)
DENYING = (Emoji.DENY, Emoji.THUMBS_DOWN)


@dataclass(frozen=True, slots=True)
class Block:
    """`plain` is shown letter for letter, `verbatim` likewise in a fixed font, and `markdown` is formatted.

    `linked` is `plain`, except that a line which is only an https URL is a link.
    No style may ping anyone or cause a link preview.
    """

    style: Literal["plain", "markdown", "verbatim", "linked"]
    text: str


@dataclass(frozen=True, slots=True)
class Button:
    label: str  # at most 75 characters, distinct within its post
    action: str  # at most 100 characters; comes back in `Click.action`
    style: Literal["default", "primary", "danger"] = "default"


@dataclass(frozen=True, slots=True)
class Upload:
    name: str
    path: str  # a private copy on the host, which no tool can change
    size: int = 0


@dataclass(frozen=True, slots=True)
class Post:
    """One message. An adapter is given either files or the rest, never both."""

    kind: PostKind
    blocks: tuple[Block, ...] = ()
    buttons: tuple[Button, ...] = ()  # at most 25
    mentions: tuple[str, ...] = ()  # the only people, roles or groups to ping; ids of another platform are left out
    file: Upload | None = None
    more_files: tuple[Upload, ...] = ()  # only as many as `Limits.max_files` allows
    urgent: bool = False  # a notice that must not wait behind other threads' posts

    @property
    def files(self) -> tuple[Upload, ...]:
        return (self.file, *self.more_files) if self.file else ()

    @property
    def is_prompt(self) -> bool:
        return self.kind in ("question", "approval")

    @property
    def text(self) -> str:
        return "\n".join(block.text for block in self.blocks)


def plain(text: str) -> Block:
    return Block("plain", text)


def notice(text: str, *buttons: Button, mentions: tuple[str, ...] = ()) -> Post:
    return Post("notice", (plain(text),), buttons, mentions)
