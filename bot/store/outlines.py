"""An event with long texts is stored twice: whole, and as an outline that has a blank in place of each.

A thread is loaded from outlines. The blanks that reach its state name the few events that must be read whole.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import fields, is_dataclass
from typing import Any

from bot.core.state import Thread

LONG = 2_000  # characters
# The state takes links and a hash from these texts, and a blank would leave no trace in those.
_ALWAYS_WHOLE = ("MessageReceived", "MessageEdited")
_BLANK = "\ue000"  # a text that has this by chance can only cause a needless read
_NUMBERED_BLANK = re.compile(f"{_BLANK}([0-9]{{1,18}}){_BLANK}")


def outline_of(kind: str, event: str) -> str | None:
    """Both are JSON. None if the event has no long text."""
    if len(event) <= LONG or kind in _ALWAYS_WHOLE:
        return None
    whole = json.loads(event)
    outline = _blanked(whole)
    return None if outline == whole else json.dumps(outline, separators=(",", ":"))


def _blanked(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _blanked(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_blanked(item) for item in value]
    return _BLANK if isinstance(value, str) and len(value) > LONG else value


def numbered(outline: str, number: int) -> str:
    """With its event's number in each blank."""
    return outline.replace(json.dumps(_BLANK), json.dumps(f"{_BLANK}{number}{_BLANK}"))


def needed_by(thread: Thread) -> set[int]:
    """The numbers of the events whose blanks are in this state."""
    return {int(number) for text in _texts_in(thread) for number in _NUMBERED_BLANK.findall(text)}


def _texts_in(value: object) -> Iterator[str]:
    waiting = [value]
    while waiting:
        match item := waiting.pop():
            case str():
                yield item
            case dict():
                waiting += item.items()
            case list() | tuple() | set():
                waiting += item
            case _ if is_dataclass(item):
                waiting += (getattr(item, field.name) for field in fields(item))
