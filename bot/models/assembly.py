"""Builds a reply from a stream's chunks.

LiteLLM's own builder forgets in which order thinking and calls came, drops calls that have no id, and drops the
signatures that come through OpenRouter and through Gemini's compatible address.
"""

import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

from bot.core.drafts import Delta
from bot.models.base import MAX_REPLY_CHARS, Json
from bot.models.slips import THINKING_CLOSES, THINKING_OPENS, without_musing

_CALL_EXTRAS = ("provider_specific_fields", "extra_content")
_REASONING_NAMES = ("reasoning_content", "reasoning")  # a server takes it back only under the name that it gave
_REPLAYED_FIELDS = ("phase", "openai_responses_replay")  # by which LiteLLM restores the order of a Responses reply
_GROWING = ("text", "summary")  # the fields of a reasoning detail that come in pieces


@dataclass(slots=True)
class _Call:
    id: str
    name: str = ""
    arguments: list[str] = field(default_factory=list)
    extras: Json = field(default_factory=dict)


class Assembly:
    def __init__(self, on_delta: Callable[[Delta], None]) -> None:
        self.chars = 0  # received so far, of every kind
        self.finish_reason = ""
        self.refusal = ""
        self._usages: list[Any] = []  # the first and the latest
        self._on_delta = on_delta
        self._text: list[str] = []
        self._text_chars = 0
        self._is_musing = False  # the text has opened a thinking tag
        self._reasoning: list[str] = []
        self._thought: list[str] = []  # of the block that is not yet signed
        self._blocks: list[Json] = []
        self._details: list[Json] = []
        self._items: list[Json] = []
        self._reasoning_name = _REASONING_NAMES[0]
        self._fields: Json = {}
        self._calls: list[_Call] = []
        self._open_calls: dict[int, _Call] = {}  # by their index in the stream
        self._parts: list[list[int]] = []  # see `message`

    @property
    def usage(self) -> Json:
        """As reported so far. Some providers report the input first and the output last."""
        return reduce(_laid_over, (usage.model_dump(exclude_none=True, warnings=False) for usage in self._usages), {})

    @property
    def is_oversized(self) -> bool:
        return self.chars > MAX_REPLY_CHARS

    def _taken(self, piece: str) -> str:
        """As much of it as there is room for."""
        room = max(0, MAX_REPLY_CHARS - self.chars)
        self.chars += len(piece)
        return piece[:room]

    def add(self, chunk: Any) -> None:
        """`chunk` is LiteLLM's or that of OpenAI's SDK, which have the same fields."""
        if usage := _fields(chunk).get("usage"):
            self._usages = [self._usages[0] if self._usages else usage, usage]
        for choice in (chunk.choices or ())[:1]:
            self.finish_reason = choice.finish_reason or self.finish_reason
            if choice.delta:
                self._add_delta(_fields(choice.delta))

    def _add_delta(self, delta: Json) -> None:
        self.refusal += delta.get("refusal") or ""
        if name := next(filter(delta.get, _REASONING_NAMES), None):
            self._reasoning_name = name
            self._add_reasoning(delta[name])
        for block in delta.get("thinking_blocks") or ():
            self._add_thinking(block)
        if content := _text_in(delta.get("content")):
            self._add_text(content)
        for call in delta.get("tool_calls") or ():
            self._add_call(call.model_dump(exclude_none=True, warnings=False))
        for detail in delta.get("reasoning_details") or ():
            self._add_detail(detail)
        self._items += delta.get("reasoning_items") or ()
        if fields := delta.get("provider_specific_fields"):
            self._fields |= {name: fields[name] for name in _REPLAYED_FIELDS if fields.get(name)}
            for signature in fields.get("thought_signatures") or ():
                self._fields.setdefault("thought_signatures", []).append(signature)

    def message(self, model: str) -> Json:
        """As it is stored. `model` records whose reasoning it holds.

        `parts` is there if the reply did not come as thinking, text and calls in that order. Each entry says how many
        blocks, characters and calls came before a point at which that order began again.
        """
        text = "".join(self._text)
        has_own_reasoning = bool(self._reasoning or self._blocks or self._details or self._items)
        carried = {
            "thinking_blocks": self._blocks,
            "parts": self._parts if self._blocks else None,
            "reasoning_details": self._details,
            "reasoning_items": self._items,
            # The other forms hold the same words.
            self._reasoning_name: "" if self._blocks or self._details or self._items else "".join(self._reasoning),
            "provider_specific_fields": self._fields,
            "tool_calls": self._stored_calls(),
        }
        message = {"role": "assistant", "content": text if has_own_reasoning else without_musing(text), "model": model}
        return message | {key: value for key, value in carried.items() if value}

    def _add_reasoning(self, text: str) -> None:
        text = self._taken(text)
        self._reasoning.append(text)
        self._on_delta(Delta("reasoning", text))

    def _add_thinking(self, piece: Json) -> None:
        self._thought.append(piece.get("thinking") or "")
        if piece.get("type") == "redacted_thinking":
            block = {"type": "redacted_thinking", "data": piece["data"]}
        elif piece.get("signature"):
            block = {"type": "thinking", "thinking": "".join(self._thought), "signature": piece["signature"]}
        else:
            return
        self._thought = []
        _, chars, calls = self._part_start
        if self._text_chars > chars or len(self._calls) > calls:
            self._begin_part()
        self._blocks.append(block)

    def _add_text(self, text: str) -> None:
        text = self._taken(text)
        if len(self._calls) > self._part_start[2] and text.strip():
            self._begin_part()
        self._is_musing |= not self._text and text.lstrip().startswith(THINKING_OPENS)
        self._text.append(text)
        self._text_chars += len(text)
        if self._is_musing:
            musing, closed, text = text.partition(THINKING_CLOSES)
            self._is_musing = not closed
            self._on_delta(Delta("reasoning", musing.replace(THINKING_OPENS, "")))
        if text:
            self._on_delta(Delta("text", text))

    @property
    def _part_start(self) -> list[int]:
        return self._parts[-1] if self._parts else [0, 0, 0]

    def _begin_part(self) -> None:
        self._parts.append([len(self._blocks), self._text_chars, len(self._calls)])

    def _add_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        call = self._open_calls.get(piece.get("index", 0))
        if call is None or _begins_another(call, piece.get("id") or "", function.get("name") or ""):
            call = _Call(piece.get("id") or "")
            self._open_calls[piece.get("index", 0)] = call
            self._calls.append(call)
        if function.get("name") and not call.name:
            call.name = function["name"]
            self._on_delta(Delta("tool", call.name))
        call.arguments.append(self._taken(function.get("arguments") or ""))
        call.extras |= {key: piece[key] for key in _CALL_EXTRAS if piece.get(key)}

    def _add_detail(self, piece: Json) -> None:
        last = self._details[-1] if self._details else {}
        is_same = (last.get("type"), last.get("index")) == (piece.get("type"), piece.get("index"))
        if not is_same or "data" in piece or last.get("signature"):
            self._details.append(dict(piece))
            return
        grown = {key: (last.get(key) or "") + piece[key] for key in _GROWING if piece.get(key)}
        last |= {key: value for key, value in piece.items() if value} | grown

    def _stored_calls(self) -> list[Json]:
        stored: dict[str, Json] = {}
        for call in self._calls:
            is_usable = call.id and call.id not in stored  # some servers leave ids out, or repeat them
            id = call.id if is_usable else uuid.uuid4().hex[:9]
            arguments = "" if self.is_oversized else "".join(call.arguments)  # none will run, or fit a later request
            function = {"name": call.name, "arguments": arguments or "{}"}
            stored[id] = {"id": id, "type": "function", "function": function} | call.extras
        return list(stored.values())


def _fields(model: Any) -> Json:
    """A missing key costs far less than a missing attribute."""
    return {**vars(model), **(model.model_extra or {})}


def _laid_over(earlier: Json, later: Json) -> Json:
    both = dict(earlier)
    for key, value in later.items():
        if isinstance(value, dict) and isinstance(both.get(key), dict):
            both[key] = _laid_over(both[key], value)
        elif value or key not in both:
            both[key] = value
    return both


def _text_in(content: str | list[Json] | None) -> str | None:
    return "".join(part.get("text") or "" for part in content) if isinstance(content, list) else content


def _begins_another(call: _Call, id: str, name: str) -> bool:
    """Some servers give every call the same index, and others repeat the id or the name in every piece."""
    if not name or not call.name:
        return False
    if id and call.id:
        return id != call.id
    return name != call.name or "".join(call.arguments).rstrip().endswith("}")
