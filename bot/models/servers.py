"""Asks a model's own server what it can take. Servers say the same things at different paths, in different words."""

import asyncio
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, TypeVar

from bot.models.access import COMPATIBLE, RESPONSES, Access
from bot.models.base import Json
from bot.models.facts import Facts, facts_in, price_of

if TYPE_CHECKING:
    from aiohttp import ClientSession

T = TypeVar("T")
_SECONDS = 10
_NOT_NOW = (429, 502, 503, 504)  # as while a model is loaded
_OLLAMA_WINDOW = 32_768  # Ollama takes memory for the whole window at once, so a model's largest may not load
_OLLAMA = ("ollama", "ollama_chat")
_SELF_HOSTED = (COMPATIBLE, "openai", "hosted_vllm", "lm_studio", "llamafile", "litellm_proxy", *_OLLAMA)
_WITHOUT_A_LIST = ("azure", "azure_ai", "bedrock", "vertex_ai")
_ADDRESSES = {  # of providers for which LiteLLM does not tell it
    "anthropic": "https://api.anthropic.com",
    "gemini": "https://generativelanguage.googleapis.com/v1beta",
    "openrouter": "https://openrouter.ai/api/v1",
    **dict.fromkeys(_OLLAMA, "http://localhost:11434"),
}
# Each is a path into an answer. The window that a model was loaded with comes before the largest that it could have.
_WINDOW = (
    "loaded_instances.0.config.context_length",
    "default_generation_settings.n_ctx",
    "meta.n_ctx",
    "max_model_len",
    "max_input_tokens",
    "inputTokenLimit",
    "context_window",
    "context_length",
    "max_context_length",
)
_OUTPUT_LIMIT = (
    "max_output_tokens",
    "max_completion_tokens",
    "top_provider.max_completion_tokens",
    "outputTokenLimit",
    "max_tokens",
)
_SEES_IMAGES = ("modalities.vision", "capabilities.vision", "capabilities.image_input.supported")
_CALLS_TOOLS = ("capabilities.trained_for_tool_use", "capabilities.function_calling")


@dataclass(frozen=True, slots=True)
class Report:
    facts: Facts = field(default_factory=Facts)
    is_down: bool = False
    disowns: bool = False  # it refuses the key, or leaves the model off its list
    ollama_at: str = ""  # Ollama's own address, if it is Ollama


def address_of(access: Access, known_to_litellm: str | None) -> str:
    """Empty if there is nowhere to ask."""
    if access.provider in _WITHOUT_A_LIST:
        return ""
    prefix = access.provider.removesuffix("_chat").upper()
    in_environment = os.environ.get(f"{prefix}_API_BASE") or os.environ.get(f"{prefix}_BASE_URL")
    return (access.api_base or in_environment or known_to_litellm or _ADDRESSES.get(access.provider, "")).rstrip("/")


def is_self_hosted(access: Access) -> bool:
    """Such a server may run a well-known model with a window of its own."""
    return access.provider in _SELF_HOSTED


async def ask_server(access: Access, address: str) -> Report:
    import aiohttp  # slow to import, and most commands never get here

    timeout = aiohttp.ClientTimeout(_SECONDS)
    async with aiohttp.ClientSession(headers=_headers(access), timeout=timeout, trust_env=True) as session:
        server = _Server(session, access.model.removeprefix(RESPONSES))
        try:
            return await server.report(access, address)
        except (aiohttp.ClientError, TimeoutError):
            return Report(is_down=True)
        except ValueError:  # a login in its address or in .netrc, beside the key
            return Report()


def _headers(access: Access) -> dict[str, str]:
    key = access.api_key or os.environ.get(f"{access.provider.removesuffix('_chat').upper()}_API_KEY", "")
    if access.provider == "anthropic":
        return {"x-api-key": key, "anthropic-version": "2023-06-01"}
    if access.provider == "gemini":
        return {"x-goog-api-key": key}
    return {"Authorization": f"Bearer {key}"} if key else {}


class _Server:
    def __init__(self, session: "ClientSession", model: str) -> None:
        self._session = session
        self._model = model

    async def report(self, access: Access, address: str) -> Report:
        root = address.removesuffix("/v1")
        if access.provider in ("anthropic", "gemini"):
            base = f"{root}/v1" if access.provider == "anthropic" else address
            _, entry = await self._fetch(f"{base}/models/{self._model}")
            return Report(_facts(entry))
        status, listing = await self._fetch(f"{address}/models")
        if status in _NOT_NOW:
            return Report(is_down=True)
        entry = self._own(listing)
        report = Report(_facts(entry), disowns=status == 401 or (isinstance(listing.get("data"), list) and not entry))
        if not is_self_hosted(access):
            return report
        asked = await asyncio.gather(
            self._fetch(f"{root}/props"),
            self._fetch(f"{root}/api/v1/models"),
            self._fetch(f"{root}/model/info"),
            self._fetch(f"{root}/api/show", {"model": self._model}),
            return_exceptions=True,  # it is up, whatever it makes of another server's path
        )
        llama, studio, gateway, ollama = (answer[1] if isinstance(answer, tuple) else {} for answer in asked)
        if _at(ollama, "model_info", dict, {}).get("general.architecture"):
            return Report(_ollama_facts(ollama), ollama_at=root)
        facts = _facts(llama).over(_studio_facts(self._own(studio)))
        facts = facts.over(_gateway_facts(self._own(gateway)))
        return replace(report, facts=facts.over(report.facts))

    def _own(self, listing: Json) -> Json:
        names = ("id", "key", "model_name")
        return next((entry for entry in _entries(listing) if self._model in map(entry.get, names)), {})

    async def _fetch(self, url: str, body: Json | None = None) -> tuple[int, Json]:
        """A server answers paths that it does not have with anything, so whatever is not an object counts as empty."""
        async with self._session.request("POST" if body else "GET", url, json=body, allow_redirects=False) as response:
            try:
                answer = await response.json(content_type=None) if response.status == 200 else {}
            except ValueError:
                answer = {}
        return response.status, answer if isinstance(answer, dict) else {}


def _entries(listing: Json) -> Iterator[Json]:
    for entry in (*_at(listing, "data", list, []), *_at(listing, "models", list, [])):
        if isinstance(entry, dict):
            yield entry


def _at(answer: Any, path: str, kind: type[T], otherwise: Any = None) -> Any:
    try:
        for step in path.split("."):
            answer = answer[int(step) if step.isdecimal() else step]
    except (LookupError, TypeError):
        return otherwise
    return answer if isinstance(answer, kind) else otherwise


def _first(answer: Json, paths: tuple[str, ...], kind: type[T]) -> T | None:
    return next((value for path in paths if (value := _at(answer, path, kind)) is not None), None)


def _facts(entry: Json) -> Facts:
    inputs = _at(entry, "architecture.input_modalities", list)
    parameters = _at(entry, "supported_parameters", list)
    rates = _at(entry, "pricing", dict, {})
    return Facts(
        window=max(_first(entry, _WINDOW, int) or 0, 0) or None,
        output_limit=max(_first(entry, _OUTPUT_LIMIT, int) or 0, 0) or None,
        sees_images="image" in inputs if inputs else _first(entry, _SEES_IMAGES, bool),
        calls_tools="tools" in parameters if parameters else _first(entry, _CALLS_TOOLS, bool),
        price=price_of(
            input=rates.get("prompt"),
            output=rates.get("completion"),
            cached_input=rates.get("input_cache_read"),
            cache_write=rates.get("input_cache_write"),
        ),
    )


def _studio_facts(entry: Json) -> Facts:
    """LM Studio chooses a model's window only when it loads it."""
    return _facts(entry) if entry.get("loaded_instances") else replace(_facts(entry), window=None)


def _gateway_facts(entry: Json) -> Facts:
    return replace(facts_in(_at(entry, "model_info", dict, {})), base_model=_at(entry, "litellm_params.model", str))


def _ollama_facts(shown: Json) -> Facts:
    architecture = shown["model_info"]["general.architecture"]
    largest = shown["model_info"].get(f"{architecture}.context_length") or _OLLAMA_WINDOW
    in_modelfile = re.search(r"^num_ctx\s+(\d+)", _at(shown, "parameters", str, ""), re.MULTILINE)
    abilities = _at(shown, "capabilities", list)
    return Facts(
        window=min(largest, int(in_modelfile[1]) if in_modelfile else _OLLAMA_WINDOW),
        sees_images="vision" in abilities if abilities else None,
        calls_tools="tools" in abilities if abilities else None,
    )
