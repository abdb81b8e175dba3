"""Events to JSON and back."""

import json
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from bot.core.errors import RecordRefused
from bot.core.events import Event

_KINDS = {kind.__name__: kind for kind in get_args(Event)}


def _fields(value: Any) -> dict[str, Any]:
    return {name: getattr(value, name) for name in value.__slots__}


_ENCODER = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_fields)


def encode(event: Event) -> str:
    try:
        return _ENCODER.encode(event)
    except (ValueError, AttributeError, RecursionError) as error:
        raise RecordRefused(f"a {type(event).__name__} record cannot be stored ({error}). Ask again.") from None


def decode(kind: str, text: str) -> Event:
    event: Event = _reader(kind).validate_python(json.loads(text))
    return event


@cache
def _reader(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])
