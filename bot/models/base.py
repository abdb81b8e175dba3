"""What the engine needs from a model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, Protocol

from bot.core.errors import SteerbotError


class ModelFailed(SteerbotError):
    """Retries are used up or cannot help. The message ends the run."""


class ContextTooLong(ModelFailed):
    """The request does not fit the model's window."""


@dataclass(frozen=True, slots=True)
class Request:
    """`messages` and `tools` are in OpenAI's chat format, and belong to the caller: they must not be changed.

    Every tool call has its result. User messages may follow one another, and may hold images as data URLs.
    """

    system: str
    messages: Sequence[dict[str, Any]]
    tools: Sequence[dict[str, Any]] = ()
    on_retry: Callable[[str], None] = lambda reason: None


@dataclass(frozen=True, slots=True)
class Reply:
    """`message` is the whole assistant message as JSON data, to store and replay: it has text, tool calls or both."""

    message: dict[str, Any]
    input_tokens: int = 0  # cached ones included
    output_tokens: int = 0
    cost: float | None = None  # in US dollars; None if the price is unknown
    cut_off: bool = False  # it hit the output limit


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
