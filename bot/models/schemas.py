"""Reduces tools' schemas to what every provider takes. The tools still check their arguments against the whole."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pydantic_core import from_json

from bot.models.base import Json, tools_text

_KEPT = ("type", "description", "enum")
# Providers refuse these, or build a grammar from them that does not compile. The model can still read them.
_TOLD = ("default", "format", "pattern", "minimum", "maximum", "maxLength", "maxItems")
_ANYTHING = {"anyOf": [{"type": kind} for kind in ("string", "number", "boolean", "object")]}
_DEEPEST = 8
_MOST_REFERENCES = 100  # in one tool; each can repeat a whole definition


def portable(tools: Sequence[Json], *, strict_by_default: bool) -> list[Json]:
    """A copy, since LiteLLM may change what it is given."""
    copy: list[Json] = from_json(_portable(tools_text(tools), strict_by_default))
    return copy


@lru_cache(32)
def _portable(tools: str, strict_by_default: bool) -> str:
    mended = json.loads(tools)
    for tool in mended:
        function = tool["function"]
        function["parameters"] = _Schema(function["parameters"]).as_one_object()
        if strict_by_default:
            function["strict"] = False
    return json.dumps(mended)


class _Schema:
    def __init__(self, whole: Json) -> None:
        self._whole = whole
        self._references_left = _MOST_REFERENCES

    def as_one_object(self) -> Json:
        """No provider takes alternatives at the top, so their properties are offered side by side."""
        top = self._mend(self._whole, depth=0, within=())
        properties = top.get("properties", {})
        for alternative in top.pop("anyOf", ()):
            properties = alternative.get("properties", {}) | properties
        return top | {"type": "object", "properties": properties}

    def _mend(self, part: Any, depth: int, within: tuple[str, ...]) -> Json:
        """`within` holds the references that led here."""
        if not isinstance(part, dict) or depth > _DEEPEST:
            return dict(_ANYTHING)
        if isinstance(reference := part.get("$ref"), str):
            beside = {key: value for key, value in part.items() if key != "$ref"}
            return self._mend(self._target(reference, within) | beside, depth, (*within, reference))

        def inner(schema: Any) -> Json:
            return self._mend(schema, depth + 1, within)

        mended = {key: part[key] for key in _KEPT if key in part}
        if "const" in part:
            mended["enum"] = [part["const"]]
        if isinstance(part.get("properties"), dict):
            mended["properties"] = {name: inner(schema) for name, schema in part["properties"].items()}
            mended["required"] = _list(part, "required")
        for other in map(inner, _list(part, "allOf")):
            mended = _both(mended, other)
        if alternatives := [*_list(part, "anyOf"), *_list(part, "oneOf")]:
            mended["anyOf"] = list(map(inner, alternatives))
        if "items" in part or "array" in _types(mended):
            mended["items"] = inner(part["items"]) if part.get("items") else mended.get("items", dict(_ANYTHING))
        if "additionalProperties" in part:
            further = part["additionalProperties"]
            mended["additionalProperties"] = further if isinstance(further, bool) else inner(further)
        return _told(_completed(mended), part)

    def _target(self, reference: str, within: tuple[str, ...]) -> Json:
        self._references_left -= 1
        if reference in within or self._references_left < 0:
            return {"type": "object"}
        target: Any = self._whole
        for step in reference.split("/")[1:]:
            target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
        return target if isinstance(target, dict) and reference.startswith("#") else {}


def _list(part: Json, key: str) -> list[Any]:
    return part[key] if isinstance(part.get(key), list) else []


def _types(part: Json) -> list[Any]:
    return _list(part, "type") or [part.get("type")]


def _both(first: Json, second: Json) -> Json:
    both = second | first
    if "properties" in first and "properties" in second:
        both["properties"] = second["properties"] | first["properties"]
        both["required"] = [*first.get("required", ()), *second.get("required", ())]
    return both


def _completed(part: Json) -> Json:
    """Gives it a type, and requires only what it has."""
    required = [name for name in part.pop("required", ()) if isinstance(name, str) and name in part["properties"]]
    if required:
        part["required"] = list(dict.fromkeys(required))
    if "type" in part or "anyOf" in part:
        return part
    if "properties" in part or "items" in part:
        return part | {"type": "object" if "properties" in part else "array"}
    if part.get("enum") and all(isinstance(value, str) for value in part["enum"]):
        return part | {"type": "string"}
    return part if "enum" in part else part | _ANYTHING


def _told(mended: Json, original: Json) -> Json:
    limits = [f"{key}: {json.dumps(original[key])}" for key in _TOLD if original.get(key) not in (None, "", [])]
    if limits:
        mended["description"] = f"{mended.get('description', '')} ({', '.join(limits)})".lstrip()
    return mended
