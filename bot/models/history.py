"""Turns a stored history into one that a given model accepts. The stored messages are never changed or shared."""

import json
import re
import uuid
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from bot.models.route import Route

Json: TypeAlias = dict[str, Any]  # a message, a tool call or a content part, in OpenAI's chat format

_THINKING = ("thinking_blocks", "reasoning_items", "reasoning_content", "provider_specific_fields")
_IMAGE_NOTE = "[An image is attached here, but this model cannot see images.]"


def copy_json(data: object) -> Any:
    """Several times quicker than `copy.deepcopy`."""
    return json.loads(json.dumps(data))


def to_store(answer: Json, route: Route) -> Json:
    """An answer as LiteLLM gave it, reduced to what a replay needs. `model` records whose thinking it holds."""
    message = {"role": "assistant", "content": answer.get("content") or "", "model": route.name}
    message |= {key: answer[key] for key in _THINKING if answer.get(key)}
    if "thinking_blocks" in message and route.name.startswith("anthropic/"):
        # LiteLLM gives the same thinking three times.
        message.pop("reasoning_content", None)
        message.pop("provider_specific_fields", None)
    if answer.get("tool_calls"):
        message["tool_calls"] = _calls_to_store(answer["tool_calls"])
    return message


def _calls_to_store(calls: Sequence[Json]) -> list[Json]:
    stored: dict[str, Json] = {}
    for call in calls:
        call_id = call.get("id")
        if not call_id or call_id in stored:  # some servers leave ids out, or repeat them
            call_id = uuid.uuid4().hex[:9]
        name = call["function"].get("name") or ""
        arguments = call["function"].get("arguments") or "{}"
        stored[call_id] = _tool_call(call_id, name=name, arguments=arguments)
        if extra := call.get("provider_specific_fields"):
            stored[call_id]["provider_specific_fields"] = extra
    return list(stored.values())


def signatures(messages: Sequence[Json]) -> Iterator[int]:
    """Fingerprints of the signed thinking in these messages."""
    for message in messages:
        signed = [message.get(key) for key in ("thinking_blocks", "reasoning_items", "provider_specific_fields")]
        signed += [call.get("provider_specific_fields") for call in message.get("tool_calls") or ()]
        if any(signed):
            yield hash(repr(signed))


def to_send(system: str, messages: Sequence[Json], route: Route, rejected: Container[int]) -> list[Json]:
    """`rejected` holds the `signatures` that the provider no longer accepts."""
    sent: list[Json] = [{"role": "system", "content": system}] if system else []
    sent_ids: dict[str, str] = {}  # of tool calls, by their stored ids
    for position, message in enumerate(messages):
        previous_role = sent[-1]["role"] if sent else ""
        if message["role"] == "assistant":
            verbatim = _may_replay_verbatim(message, route, rejected)
            sent.append(_assistant(message, verbatim=verbatim, position=position, sent_ids=sent_ids))
        elif message["role"] == "tool":
            content = message["content"] or "(no output)"
            sent.append({"role": "tool", "tool_call_id": sent_ids[message["tool_call_id"]], "content": content})
        elif previous_role == "user":
            sent[-1]["content"] += [_text_part("\n\n"), *_parts(message["content"], route)]
        else:
            if previous_role == "tool" and route.needs_bridge:
                sent.append({"role": "assistant", "content": "I have the results."})
            sent.append({"role": "user", "content": _parts(message["content"], route)})
    for message in sent:
        if message["role"] == "user":
            message["content"] = _joined(message["content"])
    if route.needs_cache_marks:
        _add_cache_marks(sent)
    return sent


def _may_replay_verbatim(message: Json, route: Route, rejected: Container[int]) -> bool:
    """Thinking and call ids are valid only for the model that made them, and only until it rejects them."""
    if message.get("model") != route.name:
        return False
    return not rejected or not any(signature in rejected for signature in signatures([message]))


def _add_cache_marks(sent: list[Json]) -> None:
    """Marks the start, the previous request's end and this one's end.

    The last mark writes the cache. A provider looks back only 20 blocks from it for an earlier entry, and one batch
    of tool calls can exceed that, so the previous end needs a mark of its own.
    """
    earlier_ends = [before for before, after in pairwise(sent) if after["role"] == "assistant"]
    for message in (sent[0], *earlier_ends[-1:], sent[-1]):
        content = message["content"]
        marked = message if isinstance(content, str) else content[-1]
        marked["cache_control"] = {"type": "ephemeral"}


def _assistant(message: Json, *, verbatim: bool, position: int, sent_ids: dict[str, str]) -> Json:
    """Notes in `sent_ids` the id under which each of its calls goes out."""
    content = message.get("content")
    sent: Json = {"role": "assistant", "content": None if _is_blank(content) else content}
    if verbatim:
        sent |= copy_json({key: message[key] for key in _THINKING if key in message})
    calls = []
    for number, call in enumerate(message.get("tool_calls") or ()):
        # Nine letters and digits suit every provider.
        call_id = call["id"] if verbatim else f"c{position:05x}{number:03x}"
        sent_ids[call["id"]] = call_id
        function = call["function"]
        replayed = _tool_call(call_id, name=_valid_name(function["name"]), arguments=_object(function["arguments"]))
        if verbatim and call.get("provider_specific_fields"):
            replayed["provider_specific_fields"] = dict(call["provider_specific_fields"])
        calls.append(replayed)
    if calls:
        sent["tool_calls"] = calls
    elif not sent["content"]:
        sent["content"] = "(no reply)"
    return sent


def _tool_call(call_id: str, *, name: str, arguments: str) -> Json:
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


def _valid_name(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)[:64] or "unnamed"


def _object(arguments: str) -> str:
    """The arguments if they are a JSON object, which is all that providers accept back; otherwise an empty one."""
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def _is_blank(text: str | None) -> bool:
    return not text or text.isspace()


def _parts(content: str | list[Json], route: Route) -> list[Json]:
    if isinstance(content, str):
        return [_text_part(content)]
    return [dict(part) if part["type"] == "text" else _image_part(part["image_url"], route) for part in content]


def _text_part(text: str) -> Json:
    return {"type": "text", "text": text}


def _image_part(source: Json, route: Route) -> Json:
    if not route.sees_images:
        return _text_part(_IMAGE_NOTE)
    return {"type": "image_url", "image_url": dict(source)}


def _joined(parts: list[Json]) -> str | list[Json]:
    """Plain text where possible, since some servers take nothing else, and never an empty part."""
    if all(part["type"] == "text" for part in parts):
        text = "".join(part["text"] for part in parts)
        return "(empty message)" if _is_blank(text) else text
    return [part for part in parts if part["type"] != "text" or not _is_blank(part["text"])]
