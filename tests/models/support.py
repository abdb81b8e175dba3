import base64
import copy
import json
from functools import cache

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from bot.config.models import ModelOptions
from bot.config.settings import Settings
from bot.core.trimming import trimmed
from bot.models.base import Request, Summarised
from bot.models.client import LiteLLMModel

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Read a file.", "parameters": SCHEMA}}]


def client(server, name=None, backoff=0.001, options=None, **overrides):
    settings = Settings(**{"model": server.wire.model, "api_base": server.url, "api_key": server.key} | overrides)
    return LiteLLMModel(name or settings.model, settings, ModelOptions(**options or {}), backoff=backoff)


def user(content):
    return {"role": "user", "content": content}


def hello(**options):
    return Request("Be brief.", [user("Hello")], TOOLS, **options)


def script(server, *answers):
    """Answer each request with the next function; the last one repeats."""
    left = list(answers)
    server.auto = lambda request: (left.pop(0) if len(left) > 1 else left[0])(request)


def fine(request):
    request.say("Fine.")


@cache
def _private_key():
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )


def vertex_environment(server):
    """With a service account that signs in at this server, so that Google's library looks nowhere else."""
    account = {
        "type": "service_account",
        "project_id": "our-project",
        "client_email": "bot@our-project.iam.gserviceaccount.com",
        "private_key": _private_key().decode(),
        "token_uri": f"{server.origin}/token",
    }
    return {
        "VERTEXAI_CREDENTIALS": json.dumps(account),
        "VERTEXAI_PROJECT": "our-project",
        "VERTEXAI_LOCATION": "global",
    }


def two_calls(request):
    request.calls(("read", {"path": "a"}), ("read", {"path": "b"}), text="Reading.")


def with_image(text, data, kind="png"):
    url = f"data:image/{kind};base64,{base64.b64encode(data).decode()}"
    return user([{"type": "text", "text": text}, {"type": "image_url", "image_url": {"url": url}}])


async def step(model, history, system="Be brief.", output="result"):
    """One step as the engine takes it, with the reply passing through storage."""
    before = copy.deepcopy((history, TOOLS))
    reply = await model.reply(Request(system, history, TOOLS, pinned=lambda: "the task"))
    assert (history, TOOLS) == before
    if isinstance(reply.repair, Summarised):
        history[:] = [user(reply.repair.opening)]
    elif reply.repair:
        history[:] = trimmed(history, reply.repair)
    history.append(json.loads(json.dumps(reply.message)))
    for number, call in enumerate(reply.message.get("tool_calls", ())):
        history.append({"role": "tool", "tool_call_id": call["id"], "content": f"{output} {number}"})
    return reply


async def route_of(model):
    return await model.endpoints[0].route()
