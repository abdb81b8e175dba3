from bot.config.settings import Settings
from bot.models.base import Request
from bot.models.client import LiteLLMModel

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}, "additionalProperties": False}
TOOLS = [{"type": "function", "function": {"name": "read", "description": "Read a file.", "parameters": SCHEMA}}]


def client(server, name=None, backoff=0.001, **overrides):
    settings = Settings(**{"model": server.wire.model, "api_base": server.url, "api_key": server.key} | overrides)
    return LiteLLMModel(name or settings.model, settings, backoff=backoff)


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
