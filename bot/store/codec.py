"""Events to JSON and back."""

import json
from functools import cache
from typing import Any, get_args

from pydantic import TypeAdapter

from bot.core.events import Event, Record

_KINDS = {kind.__name__: kind for kind in get_args(Event)}
_ENCODER = json.JSONEncoder(
    separators=(",", ":"), default=lambda value: {name: getattr(value, name) for name in value.__slots__}
)


def encode(event: Event) -> str:
    return _ENCODER.encode(event)


def decode(rows: str) -> list[Record]:
    """`rows` is a JSON array of [seq, at, run, kind, event]."""
    return [
        Record(at, run, _reader(kind).validate_python(json.loads(event)))
        for _, at, run, kind, event in sorted(json.loads(rows))
    ]


@cache
def _reader(kind: str) -> TypeAdapter[Any]:
    return TypeAdapter(_KINDS[kind])
