"""OpenAI's Responses format."""

import itertools
import json

from tests.fakes.model_wires import Wire, blocks, check_images, check_tools, event, halves, in_data_url, need, text_of


class _Writer:
    def __init__(self, wire, request):
        self._wire, self._request = wire, request
        self._numbers = itertools.count()
        self._output = []
        self._open = None

    def _event(self, kind, **fields):
        return event({"type": kind, "sequence_number": next(self._numbers)} | fields, kind)

    def _of_item(self, kind, **fields):
        return self._event(f"response.{kind}", item_id=self._open["id"], output_index=len(self._output), **fields)

    def _response(self, status, **fields):
        head = {"id": "resp_1", "object": "response", "created_at": 1, "model": self._request.model}
        return head | {"status": status, "output": self._output} | fields

    def _start(self, item):
        data = self._close()
        self._open = item
        return data + self._event("response.output_item.added", output_index=len(self._output), item=item)

    def _close(self):
        item, self._open = self._open, None
        if not item:
            return b""
        if item["type"] == "reasoning" and "reasoning.encrypted_content" in self._request.body.get("include", ()):
            item["encrypted_content"] = self._wire.sealed[item["id"]] = f"sealed {item['id']}"
        self._output.append(item)
        return self._event("response.output_item.done", output_index=len(self._output) - 1, item=item)

    def begin(self):
        return self._event("response.created", response=self._response("in_progress")) + self._reason()

    def _reason(self):
        if self._open and self._open["type"] == "reasoning":
            return b""
        return self._start({"type": "reasoning", "id": f"rs_{next(self._wire.serial)}", "summary": []})

    def think(self, text):
        data = self._reason()
        if not (self._request.body.get("reasoning") or {}).get("summary"):
            return data
        self._open["summary"].append({"type": "summary_text", "text": text})
        return data + self._of_item("reasoning_summary_text.delta", summary_index=0, delta=text)

    def _message(self, part):
        if self._open and self._open["type"] == "message":
            return b""
        message = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": []}
        data = self._start(message)
        message["content"].append(part)
        return data

    def text(self, text):
        data = self._message({"type": "output_text", "text": "", "annotations": []})
        self._open["content"][0]["text"] += text
        return data + self._of_item("output_text.delta", content_index=0, delta=text)

    def call(self, name, arguments):
        id = f"call_Ab{next(self._wire.serial):022}"
        data = self._start({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": ""})
        data += b"".join(self._of_item("function_call_arguments.delta", delta=half) for half in halves(arguments))
        self._open["arguments"] = arguments
        return data + self._of_item("function_call_arguments.done", arguments=arguments)

    def finish(self, used, ending):
        data = b""
        if ending == "refused":
            data = self._message({"type": "refusal", "refusal": "I can't help with that."})
            data += self._of_item("refusal.delta", content_index=0, delta="I can't help with that.")
        data += self._close()
        usage = used and {
            "input_tokens": used.input,
            "input_tokens_details": {"cached_tokens": used.cached},
            "output_tokens": used.output,
            "total_tokens": used.input + used.output,
        }
        status = "incomplete" if ending == "cut" else "completed"
        why = {"reason": "max_output_tokens"} if ending == "cut" else None
        return data + self._event(
            f"response.{status}", response=self._response(status, usage=usage, incomplete_details=why)
        )

    def fail(self, status, message):
        error = {"code": "server_error" if status >= 500 else "invalid_prompt", "message": message}
        return self._event("response.failed", response=self._response("failed", error=error))


class Responses(Wire):
    model = "openai/responses/gpt-6.1-sol"
    base = "/v1"
    path = r"(/openai)?(/v1)?/responses"
    too_long = "Your input exceeds the context window of this model. Please adjust your input and try again."
    Writer = _Writer

    def __init__(self):
        super().__init__()
        self.sealed = {}  # reasoning id: encrypted content

    def read(self, body, model):
        need(body.get("store") is False, "the conversation would be kept by the provider")
        messages, images = [], []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                need(item["id"] in self.sealed, "Items are not persisted when `store` is set to false")
                need(self.sealed[item["id"]] == item["encrypted_content"], "invalid encrypted content")
            elif kind == "function_call":
                need(0 < len(item["call_id"]) <= 64 and isinstance(json.loads(item["arguments"]), dict), "bad call")
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "text": "", "calls": []})
                messages[-1]["calls"].append(item["call_id"])
            elif kind == "function_call_output":
                messages.append({"role": "tool", "id": item["call_id"], "text": text_of(blocks(item["output"]))})
            else:
                parts = blocks(item["content"])
                its_images = [in_data_url(part["image_url"]) for part in parts if part["type"] == "input_image"]
                images += its_images
                messages.append({"role": item["role"], "text": text_of(parts), "calls": [], "images": len(its_images)})
        tools = body.get("tools") or ()
        need(all(tool.get("strict") is False for tool in tools), "every optional argument would become required")
        check_tools([(tool["name"], tool["parameters"]) for tool in tools])
        check_images(images)
        system = messages.pop(0)["text"] if messages[0]["role"] in ("system", "developer") else ""
        return body.get("instructions") or system, messages, [tool["name"] for tool in tools]

    def error(self, status, message):
        code = "context_length_exceeded" if message == self.too_long else None
        return {"error": {"message": message, "type": "invalid_request_error", "code": code}}

    def bill(self, body):
        return self.cache.by_itself([*body.get("tools", ()), {"text": body.get("instructions")}, *body["input"]])
