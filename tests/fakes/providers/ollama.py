"""Ollama's own chat format, a line of JSON for each piece."""

import json

from tests.fakes.model_wires import Wire, as_object, check_tools, need


class _Writer:
    def __init__(self, wire, request):
        self._request = request

    def _line(self, done=False, more=(), **message):
        line = {"model": self._request.model, "created_at": "2027-01-01T00:00:00Z", "done": done}
        return (
            json.dumps(line | {"message": {"role": "assistant", "content": ""} | message} | dict(more)).encode() + b"\n"
        )

    def begin(self):
        return b""

    def think(self, text):
        return self._line(thinking=text)

    def text(self, text):
        return self._line(content=text)

    def call(self, name, arguments):
        return self._line(tool_calls=[{"function": {"name": name, "arguments": as_object(arguments)}}])

    def finish(self, used, ending):
        counts = {"prompt_eval_count": used.input, "eval_count": used.output}
        return self._line(done=True, more=counts | {"done_reason": "length" if ending == "cut" else "stop"})

    def fail(self, status, message):
        return json.dumps({"error": message}).encode() + b"\n"


class Ollama(Wire):
    model = "ollama_chat/qwen3-coder"
    base = ""
    path = r"/api/chat"
    content_type = "application/x-ndjson"
    Writer = _Writer

    def read(self, body, model):
        need(body["options"].get("num_ctx"), "without num_ctx, a long request is cut silently")
        system, messages = "", []
        for message in body["messages"]:
            if message["role"] == "system":
                system = message["content"]
                continue
            calls = [None for _ in message.get("tool_calls", ())]  # results are matched by their order alone
            read = {"role": message["role"], "text": message.get("content", ""), "calls": calls, "id": None}
            messages.append(read | {"images": len(message.get("images") or ())})
        tools = [(tool["function"]["name"], tool["function"]["parameters"]) for tool in body.get("tools", ())]
        check_tools(tools)
        return system, messages, [name for name, _ in tools]

    def error(self, status, message):
        return {"error": message}
