"""Other hosts of the Chat Completions format, each with its own demands."""

import json

from tests.fakes.model_wires import blocks, halves, need
from tests.fakes.providers.openai import ChatWriter, OpenAI


class Azure(OpenAI):
    model = "azure/team-chat"
    base = ""
    path = r"/openai/deployments/(?P<model>[^/]+)/chat/completions"


class DeepSeek(OpenAI):
    model = "deepseek/deepseek-v4-pro"

    def check_reply(self, message):
        has_reasoning = "reasoning_content" in message or not message.get("tool_calls")
        need(has_reasoning, "The `reasoning_content` in the thinking mode must be passed back to the API.")


class ClaudeGateway(OpenAI):
    """It passes cache marks on to Claude."""

    model = "claude-sonnet-5-5"
    fields = OpenAI.fields | {"cache_control", "thinking_blocks"}
    part_fields = OpenAI.part_fields | {"cache_control"}

    def bill(self, body):
        sent = list(body.get("tools", ()))
        for message in body["messages"]:
            its = [dict(part) for part in (*blocks(message.get("content")), *message.get("tool_calls", ()))]
            if "cache_control" in message:
                its[-1]["cache_control"] = message["cache_control"]
            sent += its
        return self.cache.by_marks(sent)


class _RouterWriter(ChatWriter):
    """Reasoning comes in pieces, and its signature in a piece of its own."""

    def __init__(self, wire, request):
        super().__init__(wire, request)
        self._thought = ""

    def begin(self):
        return b": OPENROUTER PROCESSING\n\n" + super().begin()

    def _detail(self, **fields):
        return {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0} | fields

    def think(self, text):
        self._thought += text
        return self.chunk({"content": "", "reasoning": text, "reasoning_details": [self._detail(text=text)]})

    def call(self, name, arguments):
        data = b""
        if "tool_calls" not in self.message:
            data = b"" if self._thought else b"".join(map(self.think, halves("Let me look.")))
            signature = f"signature {next(self.wire.serial)}"
            data += self.chunk({"content": "", "reasoning_details": [self._detail(signature=signature)]})
            data += super().call(name, arguments)
            self.wire.details[self.message["tool_calls"][0]["id"]] = [
                self._detail(text=self._thought, signature=signature)
            ]
            return data
        return super().call(name, arguments)

    def wants_usage(self):
        return True

    def fail(self, status, message):
        return self.chunk({"content": ""}, "error", error={"code": status, "message": message})


class OpenRouter(ClaudeGateway):
    model = "openrouter/anthropic/claude-next"
    base = "/api/v1"
    path = r"/api/v1/chat/completions"
    too_long = "This endpoint's limit is 200000 tokens, and you sent about 250000. Use the middle-out transform."
    Writer = _RouterWriter
    fields = OpenAI.fields | {"reasoning_details"}

    def __init__(self):
        super().__init__()
        self.details = {}  # by the id of the first call that followed them

    def check_reply(self, message):
        first = (message.get("tool_calls") or [{}])[0].get("id")
        if first in self.details or "reasoning_details" in message:
            need(message.get("reasoning_details") == self.details.get(first), "reasoning blocks must be preserved")


class _GoogleWriter(ChatWriter):
    """A call comes whole and has no index, and the reply then ends with "stop"."""

    def call(self, name, arguments):
        call = {"id": f"function-call-{next(self.wire.serial)}", "type": "function"}
        call["function"] = {"name": name, "arguments": arguments}
        if "tool_calls" not in self.message:
            self.wire.signed.add(signature := f"signature of {call['id']}")
            call["extra_content"] = {"google": {"thought_signature": signature}}
        self.message.setdefault("tool_calls", []).append(call)
        return self.chunk({"role": "assistant", "tool_calls": [call]})

    def finish_reason(self, ending):
        return "length" if ending == "cut" else "stop"


class GeminiCompatible(OpenAI):
    model = "gemini-3.8-flash"
    base = "/v1beta/openai"
    path = r"/v1beta/openai/chat/completions"
    Writer = _GoogleWriter
    call_fields = OpenAI.call_fields | {"extra_content"}

    def __init__(self):
        super().__init__()
        self.signed = {"skip_thought_signature_validator"}

    def check_reply(self, message):
        for call in message.get("tool_calls", ())[:1]:
            signature = call.get("extra_content", {}).get("google", {}).get("thought_signature")
            need(signature in self.signed, f"Function call is missing a thought_signature: {json.dumps(call)}")
