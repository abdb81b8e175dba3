"""The ways in which providers differ that LiteLLM leaves to its caller. All of them are decided here."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Literal

from bot.models.access import COMPATIBLE, RESPONSES, Access
from bot.models.base import Json

_CLAUDES_OWN_FORMAT = ("anthropic", "bedrock", "vertex_ai", "azure_ai")
_GEMINIS_OWN_FORMAT = ("gemini", "vertex_ai")
_CACHE_KEY_IN: dict[str, Literal["body", "header"]] = {
    "openai": "body",
    "azure": "body",
    "mistral": "body",
    "xai": "header",
}
# An hour outlasts most waits for a person. It costs more to write than five minutes do, but less than writing twice.
_FOR_AN_HOUR = {"type": "ephemeral", "ttl": "1h"}


@dataclass(frozen=True, slots=True)
class Dialect:
    parameters: Json = field(default_factory=dict)  # that every request needs
    niceties: Json = field(default_factory=dict)  # that a request can do without, as it can without the next two
    cache_mark: Json | None = None
    cache_key_in: Literal["", "body", "header"] = ""  # it sends a conversation's requests to the same cache
    takes_window: bool = False
    caches_whole_messages: bool = False  # so a steer must not be joined to the message before it
    is_strict_by_default: bool = False  # so the model would have to invent every optional argument
    needs_bridge: bool = False  # it refuses a user message directly after a tool result
    needs_reasoning_text: bool = False  # on every reply, even another model's
    needs_signed_calls: bool = False  # likewise

    @property
    def plain(self) -> "Dialect":
        """With only what is needed, for a server that refuses the rest."""
        return replace(self, niceties={}, cache_mark=None, cache_key_in="")


def dialect_of(
    litellm: ModuleType, access: Access, listing: Mapping[str, Any], *, base_model: str, effort: str
) -> Dialect:
    provider = access.provider
    family = f"{access.model} {base_model}".lower()
    is_claude = "claude" in family
    is_responses = access.model.startswith(RESPONSES)
    parameters = _effort(litellm, access, listing, effort)
    if is_responses:  # otherwise OpenAI keeps the conversation, and the reasoning with it
        parameters |= {"store": False, "include": ["reasoning.encrypted_content"]}
    if provider == "azure" and base_model:  # by which LiteLLM picks the parameters that the model takes
        parameters["base_model"] = f"azure/{base_model.removeprefix('azure/')}"
    if provider == "bedrock" and listing.get("supports_prompt_caching") and not is_claude:
        cache_mark: Json | None = {"type": "ephemeral"}
    else:
        cache_mark = _FOR_AN_HOUR if is_claude else None
    return Dialect(
        parameters=parameters,
        niceties=_reasoning_summary(access, listing, family, effort),
        cache_mark=cache_mark,
        cache_key_in=_CACHE_KEY_IN.get(provider, ""),
        takes_window=provider == "ollama_chat",
        caches_whole_messages=is_responses,
        is_strict_by_default=is_responses,
        needs_bridge="stral" in family or (provider == "bedrock" and not is_claude),  # Mistral, Codestral and their kin
        needs_reasoning_text=provider == "deepseek" or (provider == COMPATIBLE and "deepseek" in family),
        needs_signed_calls=provider in (COMPATIBLE, "openai") and "gemini" in family,
    )


def _effort(litellm: ModuleType, access: Access, listing: Mapping[str, Any], effort: str) -> Json:
    """A model that is known not to reason is not asked to. An unknown one is, since the operator says so."""
    is_listed = bool(listing.get("input_cost_per_token"))
    if not effort or (is_listed and not listing.get("supports_reasoning")):
        return {}
    provider, _, model = access.name.partition("/")
    if "reasoning_effort" in (litellm.get_supported_openai_params(model, provider) or ()):
        return {"reasoning_effort": effort}
    return {"reasoning_effort": effort, "allowed_openai_params": ["reasoning_effort"]}


def _reasoning_summary(access: Access, listing: Mapping[str, Any], family: str, effort: str) -> Json:
    """Asks to see reasoning that the model does anyway. With an effort, LiteLLM asks Claude and Gemini by itself."""
    if effort == "none":
        return {}
    if access.model.startswith(RESPONSES):
        return {"reasoning_effort": {"summary": "auto"} | ({"effort": effort} if effort else {})}
    if not effort and access.provider in _CLAUDES_OWN_FORMAT and listing.get("thinking_always_on"):
        return {"thinking": {"type": "adaptive", "display": "summarized"}}
    if (
        not effort
        and access.provider in _GEMINIS_OWN_FORMAT
        and "gemini" in family
        and listing.get("supports_reasoning")
    ):
        return {"thinking": {"type": "enabled"}}
    return {}
