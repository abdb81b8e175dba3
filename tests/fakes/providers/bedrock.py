"""Claude on Bedrock: in its own format, and in Amazon's Converse format."""

import base64
import json
import struct
import zlib

from tests.fakes.providers.anthropic import Anthropic, ClaudeWriter


def _frame(payload, headers):
    """One message of AWS's binary event stream."""
    head = b"".join(
        bytes([len(name)]) + name.encode() + b"\x07" + struct.pack(">H", len(value)) + value.encode()
        for name, value in (headers | {":content-type": "application/json"}).items()
    )
    body = json.dumps(payload).encode()
    prelude = struct.pack(">II", 16 + len(head) + len(body), len(head))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + head + body
    return message + struct.pack(">I", zlib.crc32(message))


class _InvokeWriter(ClaudeWriter):
    def event(self, kind, **fields):
        inner = base64.b64encode(json.dumps({"type": kind} | fields).encode()).decode()
        return _frame({"bytes": inner}, {":event-type": "chunk", ":message-type": "event"})

    def fail(self, status, message):
        headers = {":exception-type": "internalServerException", ":message-type": "exception"}
        return _frame({"message": message}, headers)


class _ConverseWriter(_InvokeWriter):
    def event(self, kind, **fields):
        return _frame(fields, {":event-type": kind, ":message-type": "event"})

    def _of_block(self, kind, **fields):
        return self.event(f"contentBlock{kind}", contentBlockIndex=len(self.shape) - 1, **fields)

    def begin(self):
        return self.event("messageStart", role="assistant")

    def start(self, block):
        if block["type"] != "tool_use":
            return b""
        return self._of_block("Start", start={"toolUse": {"toolUseId": block["id"], "name": block["name"]}})

    def delta(self, kind, **fields):
        (value,) = fields.values()
        forms = {
            "text": {"text": value},
            "thinking": {"reasoningContent": {"text": value}},
            "signature": {"reasoningContent": {"signature": value}},
            "input_json": {"toolUse": {"input": value}},
        }
        return self._of_block("Delta", delta=forms[kind])

    def stop(self):
        return self._of_block("Stop")

    def finish(self, used, ending):
        reason = "content_filtered" if ending == "refused" else self.stop_reason(ending)
        usage = {"inputTokens": used.input, "outputTokens": used.output, "totalTokens": used.input + used.output}
        data = self.close() + self.event("messageStop", stopReason=reason)
        return data + self.event("metadata", usage=usage, metrics={"latencyMs": 1})


def _as_claudes(block):
    ((kind, value),) = block.items()
    match kind:
        case "text":
            return {"type": "text", "text": value}
        case "image":
            return {
                "type": "image",
                "source": {"media_type": f"image/{value['format']}", "data": value["source"]["bytes"]},
            }
        case "reasoningContent":
            thought = value["reasoningText"]
            return {"type": "thinking", "thinking": thought["text"], "signature": thought["signature"]}
        case "toolUse":
            return {"type": "tool_use", "id": value["toolUseId"], "name": value["name"], "input": value["input"]}
        case "toolResult":
            return {"type": "tool_result", "tool_use_id": value["toolUseId"], "content": _blocks(value["content"])}
    raise KeyError(kind)


def _blocks(content):
    return [_as_claudes(block) for block in content if "cachePoint" not in block]


class Bedrock(Anthropic):
    model = "bedrock/global.anthropic.claude-sonnet-5-5"
    path = r"/model/(?P<model>[^/]+)/invoke-with-response-stream"
    too_long = "Input is too long for requested model."
    content_type = "application/vnd.amazon.eventstream"
    Writer = _InvokeWriter

    def is_streamed(self, body, path):
        return True

    def error(self, status, message):
        return {"message": message}


class Converse(Bedrock):
    model = "bedrock/converse/global.anthropic.claude-sonnet-5-5"
    path = r"/model/(?P<model>[^/]+)/converse-stream"
    Writer = _ConverseWriter

    def read(self, body, model):
        specs = [tool["toolSpec"] for tool in body.get("toolConfig", {}).get("tools", ()) if "toolSpec" in tool]
        as_claudes = {
            "max_tokens": body["inferenceConfig"]["maxTokens"],
            "system": _blocks(body.get("system", ())),
            "messages": [{"role": turn["role"], "content": _blocks(turn["content"])} for turn in body["messages"]],
            "tools": [{"name": spec["name"], "input_schema": spec["inputSchema"]["json"]} for spec in specs],
        }
        return super().read(as_claudes, model)
