"""Providers' wire formats: each reads a request strictly into one neutral form, and writes answers."""

import base64
import itertools
import json
import re
import zlib
from typing import ClassVar


class Fault(Exception):
    """The real provider would reject this request, and a correct client never sends it."""


class Rebound(Exception):
    """Thinking was signed for another model, system prompt or history. A client may recover from this."""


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


class Wire:
    """`read` returns the system prompt, the messages and the tools' names. `answer` takes calls as (name, JSON)."""

    def __init__(self):
        self.serial = itertools.count(1)

    def error(self, status, message):
        return {"error": {"message": message, "type": "api_error", "code": status}}


class OpenAI(Wire):
    model = "openai/gpt-4.1"
    base = "/v1"
    path = r"/v1/chat/completions"
    too_long = "This model's maximum context length is 128000 tokens. However, your messages resulted in 200000 tokens."
    fields: ClassVar = {"role", "content", "name", "tool_calls", "tool_call_id", "refusal", "reasoning_content"}

    def read(self, body, model):
        system, messages = [], []
        for message in body["messages"]:
            need(message.keys() <= self.fields, f"unknown fields {message.keys() - self.fields}")
            role, parts, calls = message["role"], blocks(message.get("content")), message.get("tool_calls")
            need(not any("cache_control" in part for part in parts), "unknown field cache_control")
            need(calls != [], "empty tool_calls")
            ids = [call["id"] for call in calls or ()]
            need(len(set(ids)) == len(ids) and all(0 < len(each) <= 40 for each in ids), f"bad call ids {ids}")
            for call in calls or ():
                need(call.keys() == {"id", "type", "function"}, f"unknown fields in a tool call: {list(call)}")
                need(isinstance(json.loads(call["function"]["arguments"]), dict), "arguments are not an object")
                need(re.fullmatch(r"[\w-]{1,64}", call["function"]["name"]), "bad function name")
            if role in ("system", "developer"):
                system.append(text_of(parts))
                continue
            images = sum(part["type"] == "image_url" for part in parts)
            need(role == "user" or not images, "only the user may send images")
            messages.append(
                {
                    "role": role,
                    "text": text_of(parts),
                    "calls": ids,
                    "id": message.get("tool_call_id"),
                    "images": images,
                }
            )
        need(body.get("tools") != [], "empty tools")
        return "\n".join(system), messages, [tool["function"]["name"] for tool in body.get("tools", ())]

    def answer(self, request, text, calls, used, ending):
        message = {"role": "assistant", "content": text or None, "refusal": None}
        if ending == "refused":
            message["refusal"] = "I can't help with that."
        if calls:
            message["tool_calls"] = [
                {"id": f"call_{next(self.serial)}", "type": "function", "function": {"name": name, "arguments": given}}
                for name, given in calls
            ]
        finish = "length" if ending == "cut" else "tool_calls" if calls else "stop"
        return {
            "id": "chatcmpl-1",
            "object": "chat.completion",
            "created": 1,
            "model": request.model,
            "choices": [{"index": 0, "message": message, "finish_reason": finish}],
            "usage": {"prompt_tokens": used[0], "completion_tokens": used[1], "total_tokens": sum(used)},
        }

    def streamed(self, answer):
        """An answer as server-sent events: the message, why it ended, and the usage."""
        head, (choice,) = answer | {"object": "chat.completion.chunk", "usage": None}, answer["choices"]
        calls = [call | {"index": index} for index, call in enumerate(choice["message"].get("tool_calls", ()))]
        delta = choice["message"] | ({"tool_calls": calls} if calls else {})
        chunks = [
            head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]},
            head | {"choices": [{"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}]},
            head | {"choices": [], "usage": answer["usage"]},
        ]
        return "".join(f"data: {data}\n\n" for data in (*map(json.dumps, chunks), "[DONE]"))


class Responses(OpenAI):
    """OpenAI's newer format, to which LiteLLM moves reasoning models that call tools."""

    model = "openai/responses/gpt-6.1-sol"
    path = r"/v1/responses"

    def __init__(self):
        super().__init__()
        self.sealed = {}  # reasoning id: encrypted content

    def read(self, body, model):
        messages = []
        for item in body["input"]:
            kind = item.get("type", "message")
            if kind == "reasoning":
                need(self.sealed.get(item["id"]) == item["encrypted_content"], "invalid encrypted content")
            elif kind == "function_call":
                need(0 < len(item["call_id"]) <= 64 and isinstance(json.loads(item["arguments"]), dict), "bad call")
                if messages[-1]["role"] != "assistant":
                    messages.append({"role": "assistant", "text": "", "calls": []})
                messages[-1]["calls"].append(item["call_id"])
            elif kind == "function_call_output":
                messages.append({"role": "tool", "id": item["call_id"], "text": text_of(blocks(item["output"]))})
            else:
                parts = blocks(item["content"])
                images = sum(part["type"] == "input_image" for part in parts)
                messages.append({"role": item["role"], "text": text_of(parts), "calls": [], "images": images})
        system = messages.pop(0)["text"] if messages[0]["role"] in ("system", "developer") else ""
        return body.get("instructions") or system, messages, [tool["name"] for tool in body.get("tools", ())]

    def answer(self, request, text, calls, used, ending):
        thought = f"rs_{next(self.serial)}"
        self.sealed[thought] = f"sealed {thought}"
        output = [{"type": "reasoning", "id": thought, "summary": [], "encrypted_content": self.sealed[thought]}]
        content = [{"type": "output_text", "text": text, "annotations": []}] if text else []
        content += [{"type": "refusal", "refusal": "I can't help with that."}] if ending == "refused" else []
        if content:
            output.append(
                {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed", "content": content}
            )
        for name, arguments in calls:
            call = f"call_{next(self.serial)}"
            output.append(
                {"type": "function_call", "id": f"fc_{call}", "call_id": call, "name": name, "arguments": arguments}
            )
        return {
            "id": "resp_1",
            "object": "response",
            "created_at": 1,
            "model": request.model,
            "status": "incomplete" if ending == "cut" else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if ending == "cut" else None,
            "output": output,
            "usage": {"input_tokens": used[0], "output_tokens": used[1], "total_tokens": sum(used)},
        }


def as_object(arguments):
    """These wires carry objects, so the nearest thing to broken JSON is an object without the arguments."""
    try:
        return dict(json.loads(arguments))
    except (ValueError, TypeError):
        return {}


class Anthropic(Wire):
    model = "anthropic/claude-sonnet-4-6"
    base = ""
    path = r"/v1/messages"
    too_long = "prompt is too long: 250000 tokens > 200000 maximum"

    def __init__(self):
        super().__init__()
        self.signed = {}  # signature: (thinking, binding)
        self.thought_before = {}  # tool call id: binding

    @staticmethod
    def bind(binding, text):
        return zlib.crc32(text.encode(), binding)

    def read(self, body, model):
        need(body.get("max_tokens"), "max_tokens is required")
        system, messages, seen = text_of(blocks(body.get("system"))), [], []
        binding, rebound, lost = self.bind(0, model + system), False, False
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
            for part in parts:
                if part["type"] == "thinking":
                    thinking, bound = self.signed.get(part.get("signature"), (None, None))
                    need(thinking == part["thinking"], "Invalid `signature` in `thinking` block")
                    rebound |= bound != binding
            new = [
                {"role": "tool", "id": part["tool_use_id"], "text": text_of(blocks(part.get("content")))}
                for part in results
            ]
            if len(parts) > len(results):
                calls, images = [use["id"] for use in uses], kinds.count("image")
                new.append({"role": turn["role"], "text": text_of(parts), "calls": calls, "images": images})
            for message in new:
                binding = self.bind(binding, message["text"])
            messages += new
        if rebound:
            for call in seen:
                self.thought_before.pop(call, None)
            raise Rebound("Invalid `signature` in `thinking` block. The block is bound to a different conversation.")
        need(not lost, "a tool call lost its thinking block")
        return system, messages, [tool["name"] for tool in body.get("tools", ())]

    def answer(self, request, text, calls, used, ending):
        binding = self.bind(0, request.model + request.system + "".join(each["text"] for each in request.messages))
        number = next(self.serial)
        thinking, signature = f"Thought {number}.", base64.b64encode(b"anthropic signature %d" % number).decode()
        self.signed[signature] = (thinking, binding)
        content = [{"type": "thinking", "thinking": thinking, "signature": signature}]
        content += [{"type": "text", "text": text}] if text else []
        for name, arguments in calls:
            call = f"toolu_{next(self.serial)}"
            self.thought_before[call] = binding
            content.append({"type": "tool_use", "id": call, "name": name, "input": as_object(arguments)})
        return {
            "id": "msg_1",
            "type": "message",
            "role": "assistant",
            "model": request.model,
            "content": content,
            "stop_reason": {"cut": "max_tokens", "refused": "refusal"}.get(ending, "tool_use" if calls else "end_turn"),
            "usage": {"input_tokens": used[0], "output_tokens": used[1]},
        }

    def error(self, status, message):
        kinds = {400: "invalid_request", 401: "authentication", 404: "not_found", 429: "rate_limit", 529: "overloaded"}
        return {"type": "error", "error": {"type": f"{kinds.get(status, 'api')}_error", "message": message}}


class Gemini(Wire):
    model = "gemini/gemini-3.5-flash"
    base = "/v1beta"
    path = r"/v1beta/models/(?P<model>[^:]+):generateContent"
    too_long = "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."
    unsigned = base64.b64encode(b"skip_thought_signature_validator").decode()  # Google's stand-in for foreign calls

    def __init__(self):
        super().__init__()
        self.signed = set()

    def read(self, body, model):
        messages = []
        for turn in body["contents"]:
            parts = turn["parts"]
            need(parts and all(part.get("text") != "" for part in parts), "empty part")
            for part in parts:
                need(part.get("thoughtSignature") in {None, self.unsigned, *self.signed}, "Corrupted thought signature")
            calls = [call for part in parts if (call := part.get("function_call") or part.get("functionCall"))]
            results = [got for part in parts if (got := part.get("function_response") or part.get("functionResponse"))]
            if calls:
                need(any("thoughtSignature" in part for part in parts), "Function call is missing a thought_signature")
            if results:
                need(messages and len(messages[-1].get("calls", ())) == len(results), "results must equal the calls")
                for result in results:
                    response = result["response"]
                    text = response["content"] if response.keys() == {"content"} else json.dumps(response)
                    messages.append({"role": "tool", "id": result["name"], "text": text})
            if len(parts) > len(results):
                messages.append(
                    {
                        "role": "assistant" if turn.get("role") == "model" else "user",
                        "text": text_of([part for part in parts if not part.get("thought")]),
                        "calls": [call["name"] for call in calls],
                        "images": sum("inline_data" in part or "inlineData" in part for part in parts),
                    }
                )
        system = body.get("system_instruction") or body.get("systemInstruction") or {"parts": []}
        tools = [each["name"] for tool in body.get("tools", ()) for each in tool["function_declarations"]]
        return text_of(system["parts"]), messages, tools

    def answer(self, request, text, calls, used, ending):
        parts = [{"text": text}] if text else []
        parts += [{"functionCall": {"name": name, "args": as_object(arguments)}} for name, arguments in calls]
        if parts:
            signature = base64.b64encode(b"gemini signature %d" % next(self.serial)).decode()
            self.signed.add(signature)
            parts[-len(calls)]["thoughtSignature"] = signature
        finish = {"cut": "MAX_TOKENS", "refused": "SAFETY"}.get(ending, "STOP")
        return {
            "candidates": [{"content": {"role": "model", "parts": parts}, "finishReason": finish}],
            "usageMetadata": {
                "promptTokenCount": used[0],
                "candidatesTokenCount": used[1],
                "totalTokenCount": sum(used),
            },
            "modelVersion": request.model,
        }


WIRES = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini, "responses": Responses}
