"""Fills `{name}` and `{{name}}`. Braces around anything else stay, and what is filled in is never read again."""

import json
import re
from collections.abc import Mapping
from typing import Any

from bot.cli.roles.document import MAX_EXPANDED, Document, Place

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.]+)\s*\}\}|\{([\w.]+)\}")
_PREVIOUS = {"previous_output": "(the latest of the earlier results, which are quoted below)"}


class Placeholders:
    def __init__(self, document: Document, values: Mapping[str, Any]) -> None:
        self.values = {**_PREVIOUS, **values}
        self._document = document
        self._chars_left = MAX_EXPANDED

    def fill(self, text: str, place: Place, more: Mapping[str, Any] | None = None) -> str:
        def value_of(match: re.Match[str]) -> str:
            name, *path = (match[1] or match[2]).split(".")
            value = more[name] if more and name in more else self.values.get(name)
            for key in path:
                value = value.get(key) if isinstance(value, dict) else None
            return self._counted(match[0] if value is None else _as_text(value), place)

        return _PLACEHOLDER.sub(value_of, self._counted(text, place))

    def _counted(self, text: str, place: Place) -> str:
        self._chars_left -= len(text)
        if self._chars_left < 0:
            raise self._document.mistake(place, "is too large once its variables are filled in")
        return text


def has_placeholder(text: str, name: str) -> bool:
    return any((match[1] or match[2]).partition(".")[0] == name for match in _PLACEHOLDER.finditer(text))


def _as_text(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_as_text, value))
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
