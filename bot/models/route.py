"""Where a model's requests go and what it can take. A key or address goes only to the provider it was set for."""

import os
from dataclasses import dataclass, field
from types import ModuleType
from typing import Any

from bot.config.settings import Settings
from bot.core.errors import SetupError

ASSUMED_WINDOW = 32_000  # for a model that LiteLLM does not know
_COMPATIBLE = "compatible"  # a server that speaks OpenAI's format is still another provider


@dataclass(frozen=True, slots=True)
class Route:
    name: str  # always provider/model
    options: dict[str, Any] = field(repr=False)  # for every request
    known: bool
    priced: bool
    window: int
    sees: bool
    needs_cache_marks: bool
    needs_bridge: bool  # it rejects a user message directly after a tool result


def find_route(litellm: ModuleType, name: str, settings: Settings) -> Route:
    """May block: some providers are asked about their models."""
    provider, model = _split(litellm, name, settings)
    access = _access(litellm, provider, settings)
    provider = "openai" if provider == _COMPATIBLE else provider
    qualified = f"{provider}/{model}"
    missing = [] if "api_key" in access else litellm.validate_environment(qualified)["missing_keys"]
    # Cloud providers also find credentials in files and roles, which that check does not see.
    if missing and all(key.endswith("_API_KEY") for key in missing):
        raise SetupError(f"The model {name} needs a key. Set {' or '.join(missing)}.")
    if provider != "openai":
        litellm.encode(text="")  # other providers' first call loads this tokenizer, which takes 0.2 s
    try:
        info = litellm.get_model_info(qualified.replace("/responses/", "/"), api_base=access.get("api_base"))
    except Exception:  # unknown to LiteLLM, or its server is down
        info = {}
    window = settings.context_tokens or info.get("max_input_tokens") or ASSUMED_WINDOW
    output = min(settings.max_output_tokens, info.get("max_output_tokens") or window, window // 4)
    family = qualified.lower()
    return Route(
        name=qualified,
        options={"model": qualified, "max_tokens": output, "timeout": settings.model_timeout, "max_retries": 0}
        | access,
        known=bool(info),
        priced=bool(info.get("input_cost_per_token") or info.get("tiered_pricing")),
        window=window,
        sees=bool(info.get("supports_vision")),
        needs_cache_marks="claude" in family and provider in ("anthropic", "bedrock", "vertex_ai", "openrouter"),
        # "stral" is Mistral, Codestral, Devstral and their kin, whoever hosts them.
        needs_bridge="stral" in family or (provider == "bedrock" and "claude" not in family),
    )


def _split(litellm: ModuleType, name: str, settings: Settings) -> tuple[str, str]:
    prefix, _, rest = name.partition("/")
    if rest and prefix.lower() in litellm.provider_list:
        return prefix.lower(), rest
    if settings.api_base:
        main = _COMPATIBLE if settings.model in ("", name) else _split(litellm, settings.model, settings)[0]
        if main in (_COMPATIBLE, "openai"):
            return main, name
    try:
        model, provider, _, _ = litellm.get_llm_provider(name)
    except litellm.BadRequestError:
        raise SetupError(
            f"No provider is known for the model {name!r}. Write it as provider/model, such as openai/gpt-4.1, "
            "or set STEERBOT_API_BASE to an OpenAI-compatible server."
        ) from None
    return provider, model


def _access(litellm: ModuleType, provider: str, settings: Settings) -> dict[str, str]:
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    if not (key or settings.api_base):
        return {}
    if not settings.model:
        raise SetupError("STEERBOT_API_BASE and STEERBOT_API_KEY belong to STEERBOT_MODEL's provider. Set that too.")
    if provider != _split(litellm, settings.model, settings)[0]:
        return {}
    if not key and (provider == _COMPATIBLE or (provider == "openai" and not os.environ.get("OPENAI_API_KEY"))):
        key = "unset"  # the SDK insists on a key, and would otherwise take OpenAI's from the environment
    return {option: value for option, value in (("api_key", key), ("api_base", settings.api_base)) if value}
