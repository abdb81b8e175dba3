"""What all providers ask of a request. Each one's own format is in `tests.fakes.providers`."""

import base64
import io
import itertools
import json
import re
from dataclasses import dataclass

from PIL import Image


class Fault(Exception):
    """The real provider would reject this request, and a correct client never sends it."""


class Rebound(Exception):
    """The provider refuses something in the history, such as thinking signed for another. That can be mended."""


def need(condition, fault):
    if not condition:
        raise Fault(fault)


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def text_of(parts):
    return "\n".join(part["text"] for part in parts if "text" in part)


def check_pairing(messages):
    need(messages and messages[0]["role"] == "user", "the first message must be the user's")
    need(messages[-1]["role"] != "assistant", "the last message must not be the assistant's")
    waiting = []
    for message in messages:
        if message["role"] == "tool":
            need(waiting and waiting.pop(0) == message["id"], f"tool result {message['id']} is unpaired or misplaced")
            continue
        need(not waiting, f"tool calls {waiting} have no result directly after them")
        waiting = list(message.get("calls", ()))
        need(message["text"].strip() or waiting or message.get("images"), f"empty {message['role']} message")
    need(not waiting, f"tool calls {waiting} have no result")


def check_tools(tools, most=128):
    """`tools` are (name, schema). These are the rules of the strictest provider on each point."""
    need(len(tools) <= most, f"Invalid 'tools': array too long. Expected a maximum length of {most}")
    for name, schema in tools:
        need(re.fullmatch(r"[\w-]{1,64}", name), f"bad tool name {name}")
        need(schema.get("type", "").lower() == "object", f"{name}: the schema must be an object")
        need(not schema.keys() & {"anyOf", "oneOf", "allOf"}, f"{name}: no alternatives at the top level")
        _check_schema(name, schema)


def _check_schema(name, schema):
    need("$ref" not in schema, f"{name}: unknown name $ref")
    need(schema.get("maxLength", 0) <= 1_000, f"{name}: failed to parse grammar")
    need(str(schema.get("type")).lower() != "array" or schema.get("items"), f"{name}: array schema missing items")
    need(set(schema.get("required", ())) <= schema.get("properties", {}).keys(), f"{name}: property is not defined")
    inner = [*schema.get("properties", {}).values(), *schema.get("anyOf", ())]
    for each in inner + ([schema["items"]] if "items" in schema else []):
        _check_schema(name, each)


def check_images(images):
    """`images` are (media type, base64), held to Claude's rules."""
    if len(images) > 100:
        raise Rebound("too many images: at most 100 are allowed")
    for media_type, data in images:
        try:
            image = Image.open(io.BytesIO(base64.b64decode(data)))
        except OSError:
            raise Rebound("Could not process image") from None
        if Image.MIME[image.format] != media_type:
            raise Rebound(f"Image does not match the provided media type {media_type}")
        if max(image.size) > (2_000 if len(images) > 20 else 8_000):
            raise Rebound("At least one of the image dimensions exceed max allowed size")


def in_data_url(url):
    return re.fullmatch(r"data:([^;]+);base64,(.*)", url).groups()


def as_object(arguments):
    """Some wires carry objects, so the nearest thing to broken JSON is an object without the arguments."""
    try:
        return dict(json.loads(arguments))
    except (ValueError, TypeError):
        return {}


def halves(text):
    return [part for part in (text[: len(text) // 2], text[len(text) // 2 :]) if part]


def event(data, name=None):
    return ((f"event: {name}\n" if name else "") + f"data: {json.dumps(data)}\n\n").encode()


@dataclass
class Used:
    input: int  # the next two included
    output: int
    cached: int = 0
    written: int = 0
    cost: float | None = None


class Wire:
    """`read` returns the system prompt, the messages and the tools' names.

    `Writer(wire, request)` gives the bytes of one streamed reply, piece by piece: `begin`, then any of `think`, `text`
    and `call`, then `finish` or `fail`.
    """

    content_type = "text/event-stream"
    keep_alive = b": keep-alive\n\n"
    cache = None  # a `PromptCache`, if requests are to be billed by their size

    def __init__(self):
        self.serial = itertools.count(1)

    def is_streamed(self, body, path):
        return bool(body.get("stream"))

    def error(self, status, message):
        return {"error": {"message": message, "type": "api_error", "code": status}}
