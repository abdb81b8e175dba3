"""Providers' formats, shaped from their documentation and from bug reports against their clients."""

from tests.fakes.providers.anthropic import Anthropic
from tests.fakes.providers.bedrock import Bedrock, Converse
from tests.fakes.providers.compatible import Azure, ClaudeGateway, DeepSeek, GeminiCompatible, OpenRouter
from tests.fakes.providers.gemini import Gemini, Vertex
from tests.fakes.providers.ollama import Ollama
from tests.fakes.providers.openai import OpenAI
from tests.fakes.providers.responses import Responses

WIRES = {"openai": OpenAI, "anthropic": Anthropic, "gemini": Gemini, "responses": Responses}
ALL_WIRES = WIRES | {
    "azure": Azure,
    "bedrock": Bedrock,
    "claude gateway": ClaudeGateway,
    "converse": Converse,
    "deepseek": DeepSeek,
    "gemini compatible": GeminiCompatible,
    "ollama": Ollama,
    "openrouter": OpenRouter,
    "vertex": Vertex,
}
