"""Ways to make a history smaller or plainer. Each keeps every message in its place, and changes none in place."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from bot.core.text import head_and_tail

Message: TypeAlias = dict[str, Any]
Trim: TypeAlias = Literal["old outputs", "earlier images", "images", "reasoning"]

_RECENT_STEPS = 3  # whose outputs are kept
_SHORT_OUTPUT = 400  # characters; clearing these would save little
_CLEARED = "; cleared to make room, so repeat the call if you need them"
_IMAGE_NOTE = "[An image was here. The model's provider refused it, so it was left out.]"
_PLAIN_KEYS = {"role", "content", "tool_calls", "model"}
_CALL_KEYS = {"id", "type", "function"}


def trimmed(history: Sequence[Message], trim: Trim) -> list[Message]:
    """Every trim takes the reasoning too, since a provider signs that together with all that came before it."""
    plain = list(map(_without_reasoning, history))
    match trim:
        case "old outputs":
            replies = [position for position, message in enumerate(plain) if message["role"] == "assistant"]
            recent = min(replies[-_RECENT_STEPS:], default=0)
            return [*map(_without_output, plain[:recent]), *plain[recent:]]
        case "earlier images":
            newest = max((position for position, message in enumerate(plain) if _has_images(message)), default=0)
            return [*map(_without_images, plain[:newest]), *plain[newest:]]
        case "images":
            return list(map(_without_images, plain))
        case "reasoning":
            return plain


def _without_output(message: Message) -> Message:
    if message["role"] != "tool" or len(message["content"]) <= _SHORT_OUTPUT:
        return message
    return message | {"content": head_and_tail(message["content"], _SHORT_OUTPUT // 2, gap=_CLEARED)}


def _has_images(message: Message) -> bool:
    return isinstance(message["content"], list)


def _without_images(message: Message) -> Message:
    if not _has_images(message):
        return message
    return message | {"content": "\n".join(part.get("text", _IMAGE_NOTE) for part in message["content"])}


def _without_reasoning(message: Message) -> Message:
    """A reply that names no model is replayed as another model's is: its words and calls alone."""
    calls = message.get("tool_calls", ())
    has_reasoning = message.keys() - _PLAIN_KEYS or any(call.keys() - _CALL_KEYS for call in calls)
    if message["role"] != "assistant" or not has_reasoning:
        return message
    plain: Message = {"role": "assistant", "content": message["content"]}
    if calls:
        plain["tool_calls"] = [{key: value for key, value in call.items() if key in _CALL_KEYS} for call in calls]
    return plain
