"""Picks a model from the provider key that is set, without importing LiteLLM."""

from collections.abc import Mapping

from bot.config.settings import DEFAULT_MODELS

PROVIDER_KEYS = tuple(DEFAULT_MODELS)


def default_model(env: Mapping[str, str]) -> str:
    for key, model in DEFAULT_MODELS.items():
        if env.get(key, "").strip():
            return model
    return ""
