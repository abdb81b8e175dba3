"""What the engine needs from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO, Protocol, TypeAlias

from pydantic_core import to_json

from bot.core.drafts import Delta
from bot.core.errors import SteerbotError
from bot.core.trimming import Trim

Json: TypeAlias = dict[str, Any]  # a message, a tool, a call or a content part, in OpenAI's chat format
MAX_REPLY_CHARS = 2_000_000  # of text, reasoning and arguments; about four times the longest output of 128,000 tokens


class ModelFailed(SteerbotError):
    """Retries and repairs are used up or cannot help. The message ends the run."""


class RequestRefused(ModelFailed):
    """The provider will not take this request, though it may take a smaller one."""


@dataclass(frozen=True, slots=True)
class Usage:
    """What one request to a provider used."""

    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cost: float | None = None  # in US dollars; None if the price is unknown
    cached_tokens: int = 0
    estimated: bool = False


def tools_text(tools: Sequence[Json]) -> str:
    """As JSON. Each step needs it three times, and the standard library takes five times as long."""
    return to_json(tools).decode()


def _ignore(news: object) -> None:
    return


@dataclass(frozen=True, slots=True)
class Request:
    """`messages` and `tools` belong to the caller: they must not be changed.

    Every tool call has its result. User messages may follow one another, and may hold images as data URLs.
    """

    system: str
    messages: Sequence[Json]
    tools: Sequence[Json] = ()
    conversation: str = ""  # the same for all requests that begin alike
    counted_tokens: int = 0  # of its beginning, by the provider's count when it last answered
    pinned: Callable[[], str] | None = None  # what a summary must keep; without it, none may replace the history
    requester: str = ""  # people share a provider's limit fairly
    is_steered: bool = False  # so it goes ahead of its requester's others
    on_wait: Callable[[str], None] = _ignore  # hears why it cannot be sent yet, and then an empty text
    on_retry: Callable[[str], None] = _ignore
    on_delta: Callable[[Delta], None] = _ignore  # not yet masked; `end` comes only after a draft that is dropped
    on_extra_usage: Callable[[Usage], None] = _ignore  # of each request that did not become the reply, even a cut one


@dataclass(frozen=True, slots=True)
class Summarised:
    opening: str  # the one message that replaces the history


Repair: TypeAlias = Trim | Summarised


@dataclass(frozen=True, slots=True)
class Reply:
    message: Json  # the whole assistant message, to store and replay
    usage: Usage = field(default_factory=Usage)
    cut_off: bool = False  # it hit the output limit
    repair: Repair | None = None  # the provider took the history only after this, which the caller must now keep
    is_oversized: bool = False  # the limit at which it was cut off is `MAX_REPLY_CHARS`


class Model(Protocol):
    name: str

    async def reply(self, request: Request) -> Reply:
        """Retries within bounds. Cancelling it closes the connection, or ends the back-off, before it returns."""

    async def window(self) -> int:
        """How many input tokens fit."""


@dataclass(frozen=True, slots=True)
class Transcript:
    text: str
    cost: float | None


class Transcriber(Protocol):
    async def transcribe(self, name: str, file: BinaryIO) -> Transcript:
        """`name` ends in the recording's format. Raises `SteerbotError`."""
