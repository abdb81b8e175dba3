"""Applies a mask to all the text in an event, an input or a post."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeAlias, TypeVar

T = TypeVar("T")
Mask: TypeAlias = Callable[[str], str]  # hides the known secrets in a text, but only those that are there whole

# Fields whose values are ids, places or words of the format. The value of a variable that is called a key can be as
# ordinary as a channel's id, and masking it there would corrupt the record. Any other field is masked.
_FIELDS_LEFT_ALONE = frozenset(
    {"id", "ids", "key", "source", "about", "message_id", "provider_id", "session_id", "context", "run", "owner"}
    | {"thread", "ref", "channel", "groups", "mentions", "action", "url", "images", "path", "folder", "sandbox"}
    | {"topic", "fate", "kind", "style", "outcome", "cause", "verdict", "then", "mode", "busy_mode", "effect"}
    | {"command", "model", "tools", "toolkit", "form"}
)
_KEYS_LEFT_ALONE = frozenset({"id", "role", "type"})  # of a model's message
_PART_BYTES = 2**19
_OVERLAP_BYTES = 2**17  # the most that Linux lets a variable hold


def masked(value: T, mask: Mask) -> T:
    """It also replaces lone surrogates, which no request could carry. Returns `value` itself if nothing changes."""
    result: T = _masked(value, mask)
    return result


def masked_bytes(data: bytes, mask: Mask) -> bytes:
    """Bytes that are not text stay as they are."""
    # Decoding many at once would hold the interpreter's lock for seconds, and there is seldom anything to mask.
    parts = (data[start : start + _PART_BYTES + _OVERLAP_BYTES] for start in range(0, len(data), _PART_BYTES))
    texts = (part.decode(errors="surrogateescape") for part in parts)
    if all(mask(text) == text for text in texts):
        return data
    return mask(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _masked(value: Any, mask: Mask) -> Any:
    if isinstance(value, str):
        text = mask(value if value.isascii() else value.encode(errors="replace").decode())
        return value if text == value else text
    if isinstance(value, tuple | list):
        items = [_masked(item, mask) for item in value]
        is_unchanged = all(new is old for new, old in zip(items, value, strict=True))
        return value if is_unchanged else type(value)(items)
    if isinstance(value, dict):
        changes = _changes({key: item for key, item in value.items() if key not in _KEYS_LEFT_ALONE}, mask)
        return value | changes if changes else value
    if is_dataclass(value) and not isinstance(value, type):
        changes = _changes({name: getattr(value, name) for name in _text_fields(type(value))}, mask)
        return replace(value, **changes) if changes else value
    return value


@cache
def _text_fields(kind: Any) -> tuple[str, ...]:
    return tuple(field.name for field in fields(kind) if field.name not in _FIELDS_LEFT_ALONE)


def _changes(values: dict[str, Any], mask: Mask) -> dict[str, Any]:
    changes = {}
    for name, old in values.items():
        new = _masked(old, mask) if old else old
        if new is not old:
            changes[name] = new
    return changes
