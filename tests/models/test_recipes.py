"""Each recipe in the manual, as it is written there, passes `steerbot doctor` with only its address changed."""

import re
from pathlib import Path

import pytest

from bot.app.configuration import Configuration
from bot.cli.model_checks import check_models
from bot.config.settings import read_env
from tests.models.support import script, vertex_environment

MANUAL = Path(__file__).parents[2] / "docs/models.md"
RECIPES = dict(re.findall(r"^### (.+?)\n(.*?)(?=^##)", MANUAL.read_text(), re.MULTILINE | re.DOTALL))
QWEN = {"general.architecture": "qwen3", "qwen3.context_length": 262_144}
STUDIO = {"key": "qwen/qwen3-coder-30b", "loaded_instances": [{"config": {"context_length": 20_000}}]}
ROUTED = {
    "id": "anthropic/claude-sonnet-5.5",
    "context_length": 900_000,
    "pricing": {"prompt": "2e-6", "completion": "1e-5"},
}
GATEWAY = {"model_name": "team-model", "litellm_params": {"model": "anthropic/claude-sonnet-5-5"}}
SERVERS = {
    "Ollama": ("ollama", {"/api/show": {"model_info": QWEN}}, "32,768", "unknown"),
    "llama.cpp": ("openai", {"/props": {"default_generation_settings": {"n_ctx": 4_096}}}, "4,096", "unknown"),
    "vLLM": (
        "openai",
        {"/v1/models": {"data": [{"id": "Qwen/Qwen3-Coder-30B-A3B-Instruct", "max_model_len": 65_536}]}},
        "65,536",
        "unknown",
    ),
    "LM Studio": ("openai", {"/api/v1/models": {"models": [STUDIO]}}, "20,000", "unknown"),
    "OpenRouter": ("openrouter", {"/api/v1/models": {"data": [ROUTED]}}, "900,000", "$2 in"),
    "A LiteLLM gateway": ("claude gateway", {"/model/info": {"data": [GATEWAY]}}, "1,000,000", "$2 in"),
    "Azure": ("responses", {}, "922,000", "$2 in"),
    "Bedrock": ("bedrock", {}, "1,000,000", "$2 in"),
    "Vertex": ("vertex", {}, "1,048,576", "$0.75 in"),
}


async def findings(env):
    configuration = Configuration.load(env)
    return await check_models(configuration.settings, configuration.file, env)


@pytest.mark.parametrize("title", RECIPES)
async def test_a_recipe_works_and_doctor_reports_the_window_and_price(providers, title, tmp_path, monkeypatch):
    wire, pages, window, price = SERVERS[title]
    provider = providers[wire]
    provider.pages = pages
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", RECIPES[title], re.DOTALL))
    monkeypatch.chdir(tmp_path)
    Path(".env").write_text(blocks["sh"].replace("your-key", provider.key))
    Path("steerbot.toml").write_text(blocks.get("toml", ""))
    Path("service-account.json").write_text(vertex_environment(provider)["VERTEXAI_CREDENTIALS"])
    for name in vertex_environment(provider):
        monkeypatch.delenv(name)
    env = read_env() | {"STEERBOT_API_BASE": provider.origin if title == "Azure" else provider.url}
    for name in re.findall(r"^(?!STEERBOT)(\w+)=", blocks["sh"], re.MULTILINE):
        monkeypatch.setenv(name, env[name])
    if "your-key" not in blocks["sh"] and title != "Vertex":
        provider.key = None
    script(provider, lambda request: request.call("list_files"), lambda request: request.say("OK"))

    (check,) = await findings(env)

    assert not check.fix
    assert f"Window: {window} tokens" in check.finding and f"Price: {price}" in check.finding
    assert "called a tool when asked" in check.finding and "refuses" not in check.finding
    assert ("3,000,000 tokens a run" in check.finding) is (price == "unknown")
    first, second = provider.requests
    assert {"shell", "read_file", "decide"} <= set(first.tools)
    assert second.results == ["README.md"] and "[USER GUIDANCE]" in second.last


async def test_doctor_finds_a_model_that_answers_but_takes_no_tools_and_names_the_format_that_would(providers):
    provider = providers["responses"]
    provider.pages = {"/v1/chat/completions": 400}
    script(provider, lambda request: request.say("OK"))
    (check,) = await findings(provider.env | {"STEERBOT_MODEL": "gpt-behind-a-gateway"})
    assert "name the model openai/responses/gpt-behind-a-gateway" in check.fix
    (check,) = await findings(provider.env | {"STEERBOT_MODEL": "openai/responses/gpt-behind-a-gateway"})
    assert not check.fix and "did not call a tool" in check.finding and "assumed" in check.finding


async def test_doctor_checks_the_fallback_too(providers):
    provider = providers["openai"]
    script(provider, lambda request: request.fail(404) if request.model == "typo" else request.say("OK"))
    checks = await findings(provider.env | {"STEERBOT_FALLBACK_MODEL": "typo"})
    assert [bool(check.fix) for check in checks] == [False, True]
