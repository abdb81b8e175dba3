"""OpenAI's Chat Completions format."""

import json
import re
from typing import ClassVar

from tests.fakes.model_wires import Wire, blocks, check_images, check_tools, event, halves, in_data_url, need, text_of


class ChatWriter:
    def __init__(self, wire, request):
        self.wire, self.request = wire, request
        self.message = {"role": "assistant", "content": None}  # as a request that is not streamed gets it

    def chunk(self, delta, finish_reason=None, **more):
        choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish_reason}]
        return event(self._head("chat.completion.chunk") | {"choices": choices} | more)

    def _head(self, kind):
        return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": self.request.model}

    def begin(self):
        return self.chunk({"role": "assistant", "content": ""})

    def think(self, text):
        return self.chunk({"reasoning_content": text})

    def text(self, text):
        self.message["content"] = (self.message["content"] or "") + text
        return self.chunk({"content": text})

    def call(self, name, arguments):
        calls = self.message.setdefault("tool_calls", [])
        call = {"id": f"call_{next(self.wire.serial)}", "type": "function"}
        calls.append(call | {"function": {"name": name, "arguments": arguments}})
        pieces = [call | {"function": {"name": name, "arguments": ""}}]
        pieces += [{"function": {"arguments": half}} for half in halves(arguments)]
        return b"".join(self.chunk({"tool_calls": [piece | {"index": len(calls) - 1}]}) for piece in pieces)

    def finish(self, used, ending):
        data = self.chunk({"refusal": "I can't help with that."}) if ending == "refused" else b""
        data += self.chunk({}, self.finish_reason(ending))
        if used and self.wants_usage():
            data += self.chunk(None, usage=self.usage(used))
        return data + b"data: [DONE]\n\n"

    def fail(self, status, message):
        return event(self.wire.error(status, message))

    def whole(self, used, ending):
        choice = {"index": 0, "message": self.message, "finish_reason": self.finish_reason(ending)}
        return self._head("chat.completion") | {"choices": [choice], "usage": self.usage(used)}

    def wants_usage(self):
        return (self.request.body.get("stream_options") or {}).get("include_usage")

    def finish_reason(self, ending):
        return "length" if ending == "cut" else "tool_calls" if "tool_calls" in self.message else "stop"

    def usage(self, used):
        usage = {
            "prompt_tokens": used.input,
            "completion_tokens": used.output,
            "total_tokens": used.input + used.output,
            "prompt_tokens_details": {"cached_tokens": used.cached},
        }
        return usage if used.cost is None else usage | {"cost": used.cost}


class OpenAI(Wire):
    model = "openai/gpt-4.1"
    base = "/v1"
    path = r"/v1/chat/completions"
    too_long = "This model's maximum context length is 128000 tokens. However, your messages resulted in 200000 tokens."
    Writer = ChatWriter
    fields: ClassVar = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal", "reasoning_content"}
    part_fields: ClassVar = {"type", "text", "image_url"}
    call_fields: ClassVar = {"id", "type", "function"}

    def read(self, body, model):
        system, messages, images = [], [], []
        for message in body["messages"]:
            need(message.keys() <= self.fields, f"unknown fields {message.keys() - self.fields}")
            role, parts, calls = message["role"], blocks(message.get("content")), message.get("tool_calls")
            need(all(part.keys() <= self.part_fields for part in parts), "unknown field in a content part")
            need(calls != [], "empty tool_calls")
            ids = [call["id"] for call in calls or ()]
            need(len(set(ids)) == len(ids) and all(0 < len(each) <= 40 for each in ids), f"bad call ids {ids}")
            for call in calls or ():
                need(call.keys() <= self.call_fields, f"unknown fields in a tool call: {list(call)}")
                need(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are not an object")
                need(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]), "bad function name")
            if role in ("system", "developer"):
                system.append(text_of(parts))
                continue
            if role == "assistant":
                self.check_reply(message)
            its_images = [in_data_url(part["image_url"]["url"]) for part in parts if part["type"] == "image_url"]
            need(role == "user" or not its_images, "only the user may send images")
            images += its_images
            read = {"role": role, "text": text_of(parts), "calls": ids, "images": len(its_images)}
            messages.append(read | {"id": message.get("tool_call_id")})
        need(body.get("tools") != [], "empty tools")
        tools = [(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", ())]
        self.check_tools(tools)
        check_images(images)
        return "\n".join(system), messages, [name for name, _ in tools]

    def check_tools(self, tools):
        check_tools(tools)

    def check_reply(self, message):
        """What a host of this format asks of an earlier reply."""

    def bill(self, body):
        return self.cache.by_itself([*body.get("tools", ()), *body["messages"]])
