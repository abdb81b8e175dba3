"""Turns a stored history into one that a given model accepts. The stored messages are never changed or shared."""

import json
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import pairwise

from bot.models.access import without_format
from bot.models.base import Json
from bot.models.route import Route

_REASONING = (
    "thinking_blocks",
    "reasoning_items",
    "reasoning_details",
    "reasoning_content",
    "reasoning",
    "provider_specific_fields",
)
_CALL_SIGNATURES = ("provider_specific_fields", "extra_content")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}  # Google's word for a foreign call
_IMAGE_NOTE = "[An image is attached here, but this model cannot see images.]"


def to_send(system: str, messages: Sequence[Json], route: Route) -> list[Json]:
    sent: list[Json] = [{"role": "system", "content": system}] if system else []
    sent_ids: dict[str, str] = {}  # of tool calls, by their stored ids
    for position, message in enumerate(messages):
        previous_role = sent[-1]["role"] if sent else ""
        if message["role"] == "assistant":
            sent += _assistant(message, route, position, sent_ids)
        elif message["role"] == "tool":
            content = message["content"] or "(no output)"
            sent.append({"role": "tool", "tool_call_id": sent_ids[message["tool_call_id"]], "content": content})
        elif previous_role == "user" and not route.dialect.caches_whole_messages:
            sent[-1]["content"] += _parts(message["content"], route, opening="\n\n")
        else:
            if previous_role == "tool" and route.dialect.needs_bridge:
                sent.append({"role": "assistant", "content": "I have the results."})
            sent.append({"role": "user", "content": _parts(message["content"], route)})
    for message in sent:
        if message["role"] == "user":
            message["content"] = _user_content(message["content"], keep_parts=bool(route.dialect.cache_mark))
    if route.dialect.cache_mark:
        _add_cache_marks(sent, route.dialect.cache_mark)
    return sent


def _add_cache_marks(sent: list[Json], mark: Json) -> None:
    """Marks the start, the previous request's end and this one's end.

    The last mark writes the cache. A provider looks back only 20 blocks from it for an earlier entry, and one batch
    of tool calls can exceed that, so the previous end needs a mark of its own.
    """
    ends = [one for one, after in pairwise(sent) if after["role"] == "assistant" and one["role"] != "assistant"]
    for message in (sent[0], *ends[-1:], sent[-1]):
        content = message["content"]
        marked = message if isinstance(content, str) else content[-1]
        marked["cache_control"] = dict(mark)


def _assistant(message: Json, route: Route, position: int, sent_ids: dict[str, str]) -> list[Json]:
    """Notes in `sent_ids` the id under which each of its calls goes out."""
    # Reasoning and call ids are valid only for the model that made them.
    is_own = _is_same_model(message.get("model", ""), route.name)
    calls = []
    for number, call in enumerate(message.get("tool_calls") or ()):
        sent_ids[call["id"]] = call["id"] if is_own else f"c{position:05x}{number:03x}"  # nine characters suit all
        calls.append(_call(call, sent_ids[call["id"]], route, is_own=is_own))
    text = message.get("content") or ""
    reasoning = _copy_of(message, _REASONING) if is_own else {}
    if is_own and "parts" in message:
        return _in_order(message["parts"], reasoning["thinking_blocks"], text, calls)
    if route.dialect.needs_reasoning_text:
        reasoning.setdefault("reasoning_content", " ")
    return [_turn(text if calls or text.strip() else "(no reply)", calls, reasoning)]


@lru_cache(64)
def _is_same_model(one: str, other: str) -> bool:
    return without_format(one) == without_format(other)


def _in_order(starts: list[list[int]], blocks: list[Json], text: str, calls: list[Json]) -> list[Json]:
    """LiteLLM puts a message's thinking first, but it joins one message to the next without sorting."""
    turns = []
    for start, end in pairwise([[0, 0, 0], *starts, [len(blocks), len(text), len(calls)]]):
        its_blocks, its_text, its_calls = map(slice, start, end)
        thinking = {"thinking_blocks": blocks[its_blocks]} if blocks[its_blocks] else {}
        if thinking or calls[its_calls] or text[its_text].strip():
            turns.append(_turn(text[its_text], calls[its_calls], thinking))
    return turns


def _turn(text: str, calls: list[Json], reasoning: Json) -> Json:
    turn = {"role": "assistant", "content": text if text.strip() else None} | reasoning
    return turn | {"tool_calls": calls} if calls else turn


def _call(call: Json, id: str, route: Route, *, is_own: bool) -> Json:
    function = {"name": _valid_name(call["function"]["name"]), "arguments": _object(call["function"]["arguments"])}
    sent: Json = {"id": id, "type": "function", "function": function}
    if is_own:
        sent |= _copy_of(call, _CALL_SIGNATURES)
    elif route.dialect.needs_signed_calls:
        sent["extra_content"] = _copy(_UNSIGNED)
    return sent


def _copy_of(data: Json, keys: Sequence[str]) -> Json:
    return {} if data.keys().isdisjoint(keys) else _copy({key: data[key] for key in keys if key in data})


def _copy(data: Json) -> Json:
    """Several times quicker than `copy.deepcopy`."""
    copy: Json = json.loads(json.dumps(data))
    return copy


@lru_cache(1024)
def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def _object(arguments: str) -> str:
    """The arguments if they are a JSON object, which is all that providers accept back; otherwise an empty one."""
    try:
        parsed = json.loads(arguments)
        if not isinstance(parsed, dict):
            return "{}"
        if "\\ud" not in arguments and "\\uD" not in arguments:
            return arguments
        # Half a character, spelled as an escape, could not be encoded by a provider that takes the object itself.
        return json.dumps(parsed, ensure_ascii=False).encode(errors="replace").decode()
    except (ValueError, RecursionError):
        return "{}"


def _parts(content: str | list[Json], route: Route, opening: str = "") -> list[Json]:
    given = [_text_part(content)] if isinstance(content, str) else content
    parts = [_text_part(part["text"]) if part["type"] == "text" else _image_part(part, route) for part in given]
    if "text" in parts[0]:
        parts[0]["text"] = opening + parts[0]["text"]
    return parts


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def _image_part(part: Json, route: Route) -> Json:
    return {"type": "image_url", "image_url": dict(part["image_url"])} if route.sees_images else _text_part(_IMAGE_NOTE)


def _user_content(parts: list[Json], *, keep_parts: bool) -> str | list[Json]:
    """Plain text where possible, since some servers take nothing else, and never an empty part.

    A cache that goes by marks holds whole parts, so there a steer must not be joined to the message before it.
    """
    parts = [part for part in parts if part["type"] != "text" or part["text"].strip()]
    if not parts:
        return "(empty message)"
    if keep_parts or any(part["type"] != "text" for part in parts):
        return parts
    return "".join(part["text"] for part in parts)
