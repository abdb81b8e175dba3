"""Anthropic's Messages format."""

import base64
import re
import zlib

from tests.fakes.model_wires import (
    Rebound,
    Wire,
    blocks,
    check_images,
    check_tools,
    event,
    halves,
    need,
    text_of,
)


def _bind(binding, text):
    return zlib.crc32(text.encode(errors="replace"), binding)


class ClaudeWriter:
    """Every reply opens with thinking, which is signed together with the conversation before it."""

    def __init__(self, wire, request):
        self.wire, self.request = wire, request
        self._binding = _bind(0, request.model + request.system + "".join(each["text"] for each in request.messages))
        self.shape = []  # the types of its blocks
        self._is_open = False
        self._thought = ""

    def event(self, kind, **fields):
        return event({"type": kind} | fields, kind)

    def start(self, block):
        return self.event("content_block_start", index=len(self.shape) - 1, content_block=block)

    def delta(self, kind, **fields):
        return self.event("content_block_delta", index=len(self.shape) - 1, delta={"type": f"{kind}_delta"} | fields)

    def stop(self):
        return self.event("content_block_stop", index=len(self.shape) - 1)

    def _open(self, block):
        data = b"" if self.shape or block["type"] == "thinking" else self.think("")
        if self._is_open and self.shape[-1] == block["type"] != "tool_use":
            return data
        data += self.close()
        self.shape.append(block["type"])
        self._is_open = True
        return data + self.start(block)

    def close(self):
        was_open, self._is_open = self._is_open, False
        if not was_open:
            return b""
        if self.shape[-1] != "thinking":
            return self.stop()
        signature = base64.b64encode(b"anthropic signature %d" % next(self.wire.serial)).decode()
        self.wire.signed[signature] = self._thought, self._binding, self.shape
        self._thought = ""
        return self.delta("signature", signature=signature) + self.stop()

    def begin(self):
        used = self.request.input
        usage = {"input_tokens": used.input - used.cached - used.written, "output_tokens": 1}
        usage |= {"cache_read_input_tokens": used.cached, "cache_creation_input_tokens": used.written}
        usage["cache_creation"] = {"ephemeral_5m_input_tokens": 0, "ephemeral_1h_input_tokens": used.written}
        message = {"id": "msg_1", "type": "message", "role": "assistant", "model": self.request.model, "content": []}
        return self.event("message_start", message=message | {"usage": usage})

    def think(self, text):
        data = self._open({"type": "thinking", "thinking": "", "signature": ""})
        self._thought += text
        return data + (self.delta("thinking", thinking=text) if text else b"")

    def text(self, text):
        return self._open({"type": "text", "text": ""}) + self.delta("text", text=text)

    def call(self, name, arguments):
        id = f"toolu_{next(self.wire.serial)}"
        self.wire.thought_before[id] = self._binding
        data = self._open({"type": "tool_use", "id": id, "name": name, "input": {}})
        return data + b"".join(self.delta("input_json", partial_json=half) for half in halves(arguments))

    def stop_reason(self, ending):
        usual = "tool_use" if "tool_use" in self.shape else "end_turn"
        return {"cut": "max_tokens", "refused": "refusal"}.get(ending, usual)

    def finish(self, used, ending):
        delta = {"stop_reason": self.stop_reason(ending), "stop_sequence": None}
        usage = {"output_tokens": used.output}
        return self.close() + self.event("message_delta", delta=delta, usage=usage) + self.event("message_stop")

    def fail(self, status, message):
        return event(self.wire.error(status, message), "error")


class Anthropic(Wire):
    model = "anthropic/claude-sonnet-4-6"
    base = ""
    path = r"/v1/messages"
    too_long = "prompt is too long: 250000 tokens > 200000 maximum"
    keep_alive = event({"type": "ping"}, "ping")
    Writer = ClaudeWriter

    def __init__(self):
        super().__init__()
        self.signed = {}  # signature: (thinking, binding, the types of its reply's blocks)
        self.thought_before = {}  # tool call id: binding

    def read(self, body, model):
        need(body.get("max_tokens"), "max_tokens is required")
        system, messages, seen, images = text_of(blocks(body.get("system"))), [], [], []
        binding, rebound, lost = _bind(0, model + system), False, False
        for turn in body["messages"]:
            parts = blocks(turn["content"])
            kinds = [part["type"] for part in parts]
            need(parts and all(part["text"].strip() for part in parts if "text" in part), "empty text block")
            results = [part for part in parts if part["type"] == "tool_result"]
            need(parts[: len(results)] == results, "tool results must come first in their turn")
            uses = [part for part in parts if part["type"] == "tool_use"]
            for use in uses:
                need(re.fullmatch(r"[\w-]+", use["id"]) and use["id"] not in seen, f"bad call id {use['id']}")
                need(isinstance(use["input"], dict), "input is not an object")
                need(body.get("tools"), "tool history needs tools")
                seen.append(use["id"])
                lost |= self.thought_before.get(use["id"]) == binding and kinds[0] != "thinking"
            rebound |= any(self._binding_of(part, kinds) != binding for part in parts if part["type"] == "thinking")
            images += [(part["source"]["media_type"], part["source"]["data"]) for part in parts if "source" in part]
            new = [
                {"role": "tool", "id": part["tool_use_id"], "text": text_of(blocks(part.get("content")))}
                for part in results
            ]
            if len(parts) > len(results):
                calls = [use["id"] for use in uses]
                new.append(
                    {"role": turn["role"], "text": text_of(parts), "calls": calls, "images": kinds.count("image")}
                )
            for message in new:
                binding = _bind(binding, message["text"])
            messages += new
        if rebound:
            raise Rebound("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
        need(not lost, "a tool call lost its thinking block")
        check_images(images)
        check_tools([(tool["name"], tool["input_schema"]) for tool in body.get("tools", ())], most=10_000)
        return system, messages, [tool["name"] for tool in body.get("tools", ())]

    def _binding_of(self, part, kinds):
        thinking, binding, shape = self.signed.get(part.get("signature"), (None, None, None))
        need(thinking == part["thinking"], "Invalid `signature` in `thinking` block")
        if "tool_use" in kinds:
            need(kinds == shape, "`thinking` blocks cannot be modified. They must remain as they were in the response.")
        return binding

    def bill(self, body):
        parts = [part for turn in body["messages"] for part in blocks(turn["content"])]
        return self.cache.by_marks([*body.get("tools", ()), *blocks(body.get("system")), *parts])

    def error(self, status, message):
        kinds = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
        return {"type": "error", "error": {"type": f"{kinds.get(status, 'api')}_error", "message": message}}
