"""Where a model's requests go and what it can take. A key or address goes only to the provider it was set for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from bot.config.settings import Settings
from bot.core.errors import SetupError

ASSUMED_WINDOW = 32_000  # for a model that LiteLLM does not know
_COMPATIBLE = "compatible"  # a server that speaks OpenAI's format is still another provider
_CLAUDE_HOSTS = ("anthropic", "bedrock", "vertex_ai", "openrouter")


@dataclass(frozen=True, slots=True)
class Route:
    name: str  # always provider/model
    api_key: str = field(repr=False)  # empty for the provider's own, which LiteLLM finds in the environment
    api_base: str = field(repr=False)  # empty for the provider's own
    max_tokens: int
    timeout: float
    window: int
    known: bool  # LiteLLM lists the model
    priced: bool
    sees_images: bool
    needs_cache_marks: bool
    needs_bridge: bool  # it rejects a user message directly after a tool result


@dataclass(frozen=True, slots=True, repr=False)
class _Access:
    api_key: str = ""
    api_base: str = ""


def find_route(litellm: ModuleType, name: str, settings: Settings) -> Route:
    """May block: some providers are asked about their models."""
    provider, model = _split(litellm, name, settings)
    access = _access(litellm, provider, settings)
    if provider == _COMPATIBLE:
        provider = "openai"
    qualified = f"{provider}/{model}"
    if not access.api_key:
        _require_provider_key(litellm, name, qualified)
    if provider != "openai":
        litellm.encode(text="")  # other providers' first call loads this tokenizer, which takes 0.2 s
    info = _model_info(litellm, qualified, access.api_base)
    window = settings.context_tokens or info.get("max_input_tokens") or ASSUMED_WINDOW
    own_output_limit = info.get("max_output_tokens") or window
    is_claude = "claude" in qualified.lower()
    is_mistral = "stral" in qualified.lower()  # also Codestral, Devstral and their kin, whoever hosts them
    return Route(
        name=qualified,
        api_key=access.api_key,
        api_base=access.api_base,
        max_tokens=min(settings.max_output_tokens, own_output_limit, window // 4),
        timeout=settings.model_timeout,
        window=window,
        known=bool(info),
        priced=bool(info.get("input_cost_per_token") or info.get("tiered_pricing")),
        sees_images=bool(info.get("supports_vision")),
        needs_cache_marks=is_claude and provider in _CLAUDE_HOSTS,
        needs_bridge=is_mistral or (provider == "bedrock" and not is_claude),
    )


def _require_provider_key(litellm: ModuleType, name: str, qualified: str) -> None:
    missing = litellm.validate_environment(qualified)["missing_keys"]
    # Cloud providers also find credentials in files and roles, which that check does not see.
    if missing and all(key.endswith("_API_KEY") for key in missing):
        raise SetupError(f"The model {name} needs a key. Set {' or '.join(missing)}.")


def _model_info(litellm: ModuleType, qualified: str, api_base: str) -> Mapping[str, Any]:
    listed_name = qualified.replace("/responses/", "/")
    try:
        return dict(litellm.get_model_info(listed_name, api_base=api_base or None))
    except Exception:  # unknown to LiteLLM, or its server is down
        return {}


def _split(litellm: ModuleType, name: str, settings: Settings) -> tuple[str, str]:
    """The provider, and the model's name there."""
    prefix, _, rest = name.partition("/")
    if rest and prefix.lower() in litellm.provider_list:
        return prefix.lower(), rest
    if settings.api_base:
        is_main_model = settings.model in ("", name)
        provider = _COMPATIBLE if is_main_model else _main_provider(litellm, settings)
        if provider in (_COMPATIBLE, "openai"):
            return provider, name
    try:
        model, provider, _, _ = litellm.get_llm_provider(name)
    except litellm.BadRequestError:
        raise SetupError(
            f"No provider is known for the model {name!r}. Write it as provider/model, such as openai/gpt-4.1, "
            "or set STEERBOT_API_BASE to an OpenAI-compatible server."
        ) from None
    return provider, model


def _main_provider(litellm: ModuleType, settings: Settings) -> str:
    provider, _ = _split(litellm, settings.model, settings)
    return provider


def _access(litellm: ModuleType, provider: str, settings: Settings) -> _Access:
    """STEERBOT_API_KEY and STEERBOT_API_BASE, if they were set for this provider."""
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    if not key and not settings.api_base:
        return _Access()
    if not settings.model:
        raise SetupError("STEERBOT_API_BASE and STEERBOT_API_KEY belong to STEERBOT_MODEL's provider. Set that too.")
    if provider != _main_provider(litellm, settings):
        return _Access()
    # OpenAI's SDK insists on a key, and would otherwise send OpenAI's own to a compatible server.
    lacks_openai_key = provider == "openai" and not os.environ.get("OPENAI_API_KEY")
    if not key and (provider == _COMPATIBLE or lacks_openai_key):
        key = "unset"
    return _Access(api_key=key, api_base=settings.api_base)
