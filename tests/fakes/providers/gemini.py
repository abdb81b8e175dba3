"""Google's own format."""

import base64
import json

from tests.fakes.model_wires import Wire, as_object, check_images, check_tools, event, need, text_of


class _Writer:
    def __init__(self, wire, request):
        self._wire, self._request = wire, request
        self._has_called = False

    def _chunk(self, part, **more):
        candidate = {"content": {"role": "model", "parts": [part]}, "index": 0} | more.pop("candidate", {})
        return event({"candidates": [candidate], "modelVersion": self._request.model} | more)

    def _signature(self):
        signature = base64.b64encode(b"gemini signature %d" % next(self._wire.serial)).decode()
        self._wire.signed.add(signature)
        return {"thoughtSignature": signature}

    def begin(self):
        return b""

    def think(self, text):
        asked = self._request.body.get("generationConfig", {}).get("thinkingConfig", {}).get("includeThoughts")
        return self._chunk({"text": text, "thought": True}) if asked else b""

    def text(self, text):
        return self._chunk({"text": text})

    def call(self, name, arguments):
        signature = {} if self._has_called else self._signature()
        self._has_called = True
        return self._chunk({"functionCall": {"name": name, "args": as_object(arguments)}} | signature)

    def finish(self, used, ending):
        finish = {"finishReason": {"cut": "MAX_TOKENS", "refused": "SAFETY"}.get(ending, "STOP")}
        usage = {"promptTokenCount": used.input, "candidatesTokenCount": used.output}
        usage["totalTokenCount"] = used.input + used.output
        last = {"text": ""} | ({} if self._has_called else self._signature())
        return self._chunk(last, candidate=finish, usageMetadata=usage)

    def fail(self, status, message):
        return event(self._wire.error(status, message))


class Gemini(Wire):
    model = "gemini/gemini-3.5-flash"
    base = "/v1beta"
    path = r"/v1beta/models/(?P<model>[^:]+):streamGenerateContent"
    too_long = "The input token count (2000000) exceeds the maximum number of tokens allowed (1048576)."
    unsigned = base64.b64encode(b"skip_thought_signature_validator").decode()  # Google's stand-in for foreign calls
    keep_alive = b"\r\n"
    Writer = _Writer

    def __init__(self):
        super().__init__()
        self.signed = set()

    def is_streamed(self, body, path):
        return True

    def read(self, body, model):
        messages, images = [], []
        for turn in body["contents"]:
            parts = turn["parts"]
            need(parts and all(part.get("text") != "" for part in parts), "empty part")
            for part in parts:
                need(part.get("thoughtSignature") in {None, self.unsigned, *self.signed}, "Corrupted thought signature")
            calls = _each(parts, "function_call", "functionCall")
            results = _each(parts, "function_response", "functionResponse")
            inline = _each(parts, "inline_data", "inlineData")
            images += [(image.get("mime_type") or image["mimeType"], image["data"]) for image in inline]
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
                        "images": len(inline),
                    }
                )
        system = body.get("system_instruction") or body.get("systemInstruction") or {"parts": []}
        declared = [each for tool in body.get("tools", ()) for each in tool["function_declarations"]]
        schemas = ("parameters", "parametersJsonSchema", "parameters_json_schema")
        check_tools([(each["name"], schema) for each in declared for schema in _each([each], *schemas)], most=512)
        check_images(images)
        return text_of(system["parts"]), messages, [each["name"] for each in declared]

    def error(self, status, message):
        names = {400: "INVALID_ARGUMENT", 404: "NOT_FOUND", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}
        return {"error": {"code": status, "message": message, "status": names.get(status, "INTERNAL")}}


class Vertex(Gemini):
    model = "vertex_ai/gemini-3.8-flash"
    base = ""
    path = r"/v1/projects/our-project/locations/global/publishers/google/models/(?P<model>[^:]+):streamGenerateContent"


def _each(parts, *spellings):
    return [part[name] for part in parts for name in spellings if name in part]
