"""Turns a stored history into one that a given model accepts. The stored messages are never changed or shared."""

import json
import re
import uuid
from collections.abc import Container, Iterator, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from bot.models.route import Route

Message: TypeAlias = dict[str, Any]

_THINKING = ("thinking_blocks", "reasoning_items", "reasoning_content", "provider_specific_fields")
_UNSEEN = {"type": "text", "text": "[An image is attached here, but this model cannot see images.]"}


def to_store(answer: Message, route: Route) -> Message:
    """An answer as LiteLLM gave it, reduced to what a replay needs. `model` records whose thinking it holds."""
    message = {"role": "assistant", "content": answer.get("content") or "", "model": route.name}
    message |= {key: answer[key] for key in _THINKING if answer.get(key)}
    if "thinking_blocks" in message and route.name.startswith("anthropic/"):
        for copy in ("reasoning_content", "provider_specific_fields"):  # LiteLLM gives the same thinking three times
            message.pop(copy, None)
    calls: dict[str, Message] = {}
    for call in answer.get("tool_calls") or ():
        call_id = call["id"] if call.get("id") and call["id"] not in calls else uuid.uuid4().hex[:9]
        function = {"name": call["function"].get("name") or "", "arguments": call["function"].get("arguments") or "{}"}
        calls[call_id] = {"id": call_id, "type": "function", "function": function}
        if extra := call.get("provider_specific_fields"):
            calls[call_id]["provider_specific_fields"] = extra
    return message | {"tool_calls": list(calls.values())} if calls else message


def signatures(messages: Sequence[Message]) -> Iterator[int]:
    """Fingerprints of the signed thinking in these messages."""
    for message in messages:
        signed = [message.get("thinking_blocks"), message.get("reasoning_items")]
        signed += [each.get("provider_specific_fields") for each in (message, *(message.get("tool_calls") or ()))]
        if any(signed):
            yield hash(repr(signed))


def to_send(system: str, messages: Sequence[Message], route: Route, rejected: Container[int]) -> list[Message]:
    """`rejected` holds the `signatures` that the provider no longer accepts."""
    sent: list[Message] = [{"role": "system", "content": system}] if system else []
    ids: dict[str, str] = {}
    for position, message in enumerate(messages):
        previous = sent[-1]["role"] if sent else ""
        if message["role"] == "assistant":
            own = message.get("model") == route.name
            own = own and not (rejected and any(signature in rejected for signature in signatures([message])))
            sent.append(_assistant(message, own, position, ids))
        elif message["role"] == "tool":
            content = message["content"] or "(no output)"
            sent.append({"role": "tool", "tool_call_id": ids[message["tool_call_id"]], "content": content})
        elif previous == "user":
            sent[-1]["content"] += [{"type": "text", "text": "\n\n"}, *_parts(message["content"], route)]
        else:
            if previous == "tool" and route.needs_bridge:
                sent.append({"role": "assistant", "content": "I have the results."})
            sent.append({"role": "user", "content": _parts(message["content"], route)})
    for message in sent:
        if message["role"] == "user":
            message["content"] = _joined(message["content"])
    if route.needs_cache_marks:
        # The last mark writes the cache. A provider looks back only 20 blocks from it, which one batch can exceed.
        answered = [before for before, after in pairwise(sent) if after["role"] == "assistant"]
        for message in (sent[0], *answered[-1:], sent[-1]):
            content = message["content"]
            (message if isinstance(content, str) else content[-1])["cache_control"] = {"type": "ephemeral"}
    return sent


def _assistant(message: Message, own: bool, position: int, ids: dict[str, str]) -> Message:
    """Thinking and call ids are valid only for the model that made them."""
    sent: Message = {"role": "assistant", "content": _text(message.get("content"))}
    if own:
        sent |= json.loads(json.dumps({key: message[key] for key in _THINKING if key in message}))
    for number, call in enumerate(message.get("tool_calls") or ()):
        # Nine letters and digits suit every provider.
        ids[call["id"]] = call["id"] if own else f"c{position:05x}{number:03x}"
        name = re.sub(r"[^A-Za-z0-9_-]", "_", call["function"]["name"])[:64] or "unnamed"
        function = {"name": name, "arguments": _object(call["function"]["arguments"])}
        replayed = {"id": ids[call["id"]], "type": "function", "function": function}
        if own and (extra := call.get("provider_specific_fields")):
            replayed["provider_specific_fields"] = dict(extra)
        sent.setdefault("tool_calls", []).append(replayed)
    if "tool_calls" not in sent:
        sent["content"] = sent["content"] or "(no reply)"
    return sent


def _text(content: str | None) -> str | None:
    return content if content and not content.isspace() else None


def _object(arguments: str) -> str:
    try:
        return arguments if isinstance(json.loads(arguments), dict) else "{}"
    except (ValueError, RecursionError):
        return "{}"


def _parts(content: str | list[Message], route: Route) -> list[Message]:
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    return [dict(part) if part["type"] == "text" else _image(part["image_url"], route) for part in content]


def _image(source: Message, route: Route) -> Message:
    return {"type": "image_url", "image_url": dict(source)} if route.sees else dict(_UNSEEN)


def _joined(parts: list[Message]) -> str | list[Message]:
    """Plain text where possible, since some servers take nothing else, and never an empty part."""
    if all(part["type"] == "text" for part in parts):
        return _text("".join(part["text"] for part in parts)) or "(empty message)"
    return [part for part in parts if part["type"] != "text" or _text(part["text"])]
