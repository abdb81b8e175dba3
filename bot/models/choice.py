"""Picks a model from the provider key that is set, without importing LiteLLM."""

from collections.abc import Mapping

DEFAULT_MODELS = {
    "ANTHROPIC_API_KEY": "anthropic/claude-sonnet-5-5",
    "OPENAI_API_KEY": "openai/gpt-6.1-sol",
    "GEMINI_API_KEY": "gemini/gemini-3.8-flash",
    "XAI_API_KEY": "xai/grok-4.7",
    "MISTRAL_API_KEY": "mistral/mistral-large-latest",
    "DEEPSEEK_API_KEY": "deepseek/deepseek-v4-pro",
    "GROQ_API_KEY": "groq/openai/gpt-oss-120b",
}
PROVIDER_KEYS = tuple(DEFAULT_MODELS)


def default_model(env: Mapping[str, str]) -> str:
    return next((model for key, model in DEFAULT_MODELS.items() if env.get(key, "").strip()), "")
