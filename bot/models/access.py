"""Whose model a name means, and how to reach it. A key or address goes only to the provider it was set for."""

import os
from dataclasses import dataclass, field, replace
from importlib.util import find_spec
from types import ModuleType

from bot.config.settings import Settings
from bot.core.errors import MissingExtra, SetupError

COMPATIBLE = "compatible"  # a server that speaks OpenAI's format is still another provider
RESPONSES = "responses/"  # before a model's name, it asks for OpenAI's newer format
INVOKE = "invoke/"  # likewise, for a model's own format on Bedrock
_NO_KEY = "unset"


@dataclass(frozen=True, slots=True)
class Access:
    provider: str
    model: str  # its name there
    api_key: str = field(default="", repr=False)  # empty for the provider's own, which LiteLLM finds in the environment
    api_base: str = field(default="", repr=False)  # likewise

    @property
    def name(self) -> str:
        """As LiteLLM knows it."""
        return f"{'openai' if self.provider == COMPATIBLE else self.provider}/{self.model}"


def without_format(name: str) -> str:
    return name.replace(RESPONSES, "").replace(INVOKE, "")


def find_access(litellm: ModuleType, name: str, settings: Settings) -> Access:
    provider, model = _split(litellm, name, settings)
    access = _with_own_key(litellm, Access(provider, model), settings)
    if not access.api_key and not access.api_base:
        _require_provider_key(litellm, name, access)
    if not access.api_key and _would_borrow_openais_key(litellm, access):
        access = replace(access, api_key=_NO_KEY)
    if provider == "vertex_ai" and not (find_spec("google") and find_spec("google.auth")):
        raise MissingExtra(f"The model {name}", "vertex")
    return access


def _would_borrow_openais_key(litellm: ModuleType, access: Access) -> bool:
    """LiteLLM does that for any host of OpenAI's format that has no key of its own."""
    hosts = {*litellm.openai_compatible_providers, "custom_openai"} - {"azure_ai"}  # which can sign in without one
    if access.provider not in hosts:
        return False
    _, _, own_key, _ = litellm.get_llm_provider(access.name)
    return not own_key


def _require_provider_key(litellm: ModuleType, name: str, access: Access) -> None:
    missing = litellm.validate_environment(access.name)["missing_keys"]
    # Cloud providers also find credentials in files and roles, which that check does not see.
    if missing and all(key.endswith("_API_KEY") for key in missing):
        raise SetupError(f"The model {name} needs a key. Set {' or '.join(missing)}.")


def _split(litellm: ModuleType, name: str, settings: Settings) -> tuple[str, str]:
    """The provider, and the model's name there."""
    prefix, _, rest = name.partition("/")
    if rest and prefix.lower() in litellm.provider_list:
        return prefix.lower(), rest
    if settings.api_base:
        is_main_model = settings.model in ("", name)
        provider = COMPATIBLE if is_main_model else _main_provider(litellm, settings)
        if provider in (COMPATIBLE, "openai"):
            return provider, name
    try:
        model, provider, _, _ = litellm.get_llm_provider(name)
    except litellm.BadRequestError:
        raise SetupError(
            f"No provider is known for the model {name!r}. Write it as provider/model, such as openai/gpt-6.2-sol, "
            "or set STEERBOT_API_BASE to an OpenAI-compatible server."
        ) from None
    return provider, model


def _main_provider(litellm: ModuleType, settings: Settings) -> str:
    provider, _ = _split(litellm, settings.model, settings)
    return provider


def _with_own_key(litellm: ModuleType, access: Access, settings: Settings) -> Access:
    """Adds STEERBOT_API_KEY and STEERBOT_API_BASE, if they were set for this provider."""
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    if not key and not settings.api_base:
        return access
    if not settings.model:
        raise SetupError("STEERBOT_API_BASE and STEERBOT_API_KEY belong to STEERBOT_MODEL's provider. Set that too.")
    if access.provider != _main_provider(litellm, settings):
        return access
    # OpenAI's SDK insists on a key, and would otherwise send OpenAI's own to a compatible server.
    lacks_openai_key = access.provider == "openai" and not os.environ.get("OPENAI_API_KEY")
    if not key and (access.provider == COMPATIBLE or lacks_openai_key):
        key = _NO_KEY
    return Access(access.provider, access.model, api_key=key, api_base=settings.api_base)
