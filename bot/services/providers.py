"""An external agent's model keys as services, so that its sandbox holds only placeholders. No I/O."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from bot.services.messages import Origin
from bot.services.service import PLACEHOLDER, Address, Service

_ASKING = (
    *("POST */messages", "POST */messages/count_tokens", "POST */chat/completions", "POST */embeddings"),
    *("POST */responses", "POST */responses/compact"),
    *("POST *:generateContent", "POST *:streamGenerateContent", "POST *:countTokens", "POST *:embedContent"),
)


class _Provider(NamedTuple):
    keys: tuple[str, ...]
    url_variable: str
    hosts: tuple[str, ...]  # its own first, then those that agents use with the same variable


_PROVIDERS = (
    _Provider(("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"), "ANTHROPIC_BASE_URL", ("api.anthropic.com",)),
    _Provider(
        ("OPENAI_API_KEY", "CODEX_API_KEY"),
        "OPENAI_BASE_URL",
        (
            "api.openai.com",
            "dashscope.aliyuncs.com",
            "coding.dashscope.aliyuncs.com",
            "coding-intl.dashscope.aliyuncs.com",
        ),
    ),
    _Provider(
        ("GEMINI_API_KEY", "GOOGLE_GENERATIVE_AI_API_KEY"),
        "GOOGLE_GEMINI_BASE_URL",
        ("generativelanguage.googleapis.com",),
    ),
    _Provider(("OPENROUTER_API_KEY",), "OPENROUTER_BASE_URL", ("openrouter.ai",)),
)


def providers_for(env: Mapping[str, str], agents_hosts: Collection[str]) -> list[Service]:
    """`env` is what the operator set aside for the agent, and `agents_hosts` where that agent is known to go."""
    services = []
    for provider in _PROVIDERS:
        keys = [name for name in provider.keys if env.get(name)]
        if keys and (origins := _origins(provider, env, agents_hosts)):
            services.append(
                Service(
                    name=origins[0].host,
                    addresses=tuple(map(Address, origins)),
                    secrets=tuple(env[name] for name in keys),
                    variables={name: f"{PLACEHOLDER}-{name.lower()}" for name in keys},
                    model_keys={f"{PLACEHOLDER}-{name.lower()}": env[name].strip() for name in keys},
                    reads=_ASKING,
                )
            )
    return services


def _origins(provider: _Provider, env: Mapping[str, str], agents_hosts: Collection[str]) -> list[Origin]:
    with suppress(ValueError):
        return [Origin.of(env.get(provider.url_variable, "").strip())]
    hosts = [host for host in provider.hosts if host in agents_hosts] or provider.hosts[:1]
    return [Origin.of(f"https://{host}") for host in hosts]
