"""What is found out about a model, and what is then sent to it."""

import pytest

from bot.config.models import ModelOptions
from bot.config.settings import Settings
from bot.models import endpoint
from bot.models.base import Request
from bot.models.client import LiteLLMModel
from tests.models.support import client, fine, hello, route_of, script, user


def listing(**entry):
    return {"object": "list", "data": [{"id": "other", "context_length": 1}, {"id": "local"} | entry]}


STUDIO = {"key": "local", "max_context_length": 262_144, "capabilities": {"vision": True}}
GATEWAY = {
    "max_input_tokens": 200_000,
    "supports_vision": True,
    "input_cost_per_token": 3e-6,
    "output_cost_per_token": 1e-5,
}
SERVERS = {
    "vLLM": ({"/v1/models": listing(max_model_len=65_536)}, 65_536, False),
    "llama.cpp": (
        {
            "/v1/models": {"data": [{"id": "model.gguf", "meta": {"n_ctx_train": 131_072}}]},
            "/props": {"default_generation_settings": {"n_ctx": 4_096}, "modalities": {"vision": True}},
        },
        4_096,
        True,
    ),
    "LM Studio": (
        {"/api/v1/models": {"models": [STUDIO | {"loaded_instances": [{"config": {"context_length": 8_192}}]}]}},
        8_192,
        True,
    ),
    "LM Studio, not loaded": ({"/api/v1/models": {"models": [STUDIO | {"loaded_instances": []}]}}, 32_000, True),
    "a gateway": ({"/model/info": {"data": [{"model_name": "local", "model_info": GATEWAY}]}}, 200_000, True),
    "nonsense": (
        {"/v1/models": {"data": [5, {"id": "local", "meta": []}]}, "/props": [], "/model/info": "x"},
        32_000,
        False,
    ),
}


@pytest.mark.parametrize("server", SERVERS)
async def test_the_window_and_abilities_are_asked_of_the_server(providers, server):
    provider = providers["openai"]
    provider.pages, window, sees_images = SERVERS[server]
    route = await route_of(client(provider, model="local"))
    assert (route.window, route.sees_images) == (window, sees_images)


async def test_openrouter_tells_of_a_model_that_litellm_lacks(providers):
    provider = providers["openrouter"]
    entry = {
        "id": "acme/novel-1",
        "context_length": 400_000,
        "architecture": {"input_modalities": ["text", "image"]},
        "pricing": {"prompt": "0.000002", "completion": "0.00001", "input_cache_read": "0.0000002"},
        "top_provider": {"max_completion_tokens": 50_000},
        "supported_parameters": ["tools", "reasoning"],
    }
    provider.pages = {"/api/v1/models": {"data": [entry]}}
    route = await route_of(client(provider, model="openrouter/acme/novel-1"))
    assert (route.window, route.output_limit, route.sees_images, route.calls_tools) == (400_000, 50_000, True, True)
    assert (route.price.input, route.price.output) == (2, 10)


@pytest.mark.parametrize(
    ("wire", "page", "entry"),
    [
        ("anthropic", "/v1/models/novel-1", {"max_input_tokens": 2_000_000, "max_tokens": 256_000}),
        ("gemini", "/v1beta/models/novel-1", {"inputTokenLimit": 2_000_000, "outputTokenLimit": 256_000}),
    ],
)
async def test_a_new_release_is_asked_of_its_provider(providers, wire, page, entry):
    providers[wire].pages = {page: entry}
    route = await route_of(client(providers[wire], model=f"{wire}/novel-1"))
    assert (route.window, route.output_limit, route.price) == (2_000_000, 256_000, None)


async def test_a_server_that_was_down_is_asked_again(providers, monkeypatch):
    monkeypatch.setattr(endpoint, "_ASK_AGAIN_AFTER", 0)
    provider = providers["openai"]
    provider.pages = {"/v1/models": 503}
    model = client(provider, model="local")
    assert await model.window() == 32_000
    provider.pages = SERVERS["vLLM"][0]
    assert await model.window() == 65_536


@pytest.mark.parametrize(
    ("name", "base", "parameters", "setting", "window"),
    [
        ("ollama_chat/qwen3", "", "", None, 32_768),
        ("ollama/qwen3", "", 'stop "x"\nnum_ctx   65536', None, 65_536),
        ("qwen3", "/v1", "", 100_000, 100_000),
    ],
)
async def test_ollama_is_given_its_window_however_it_is_named(providers, name, base, parameters, setting, window):
    provider = providers["ollama"]
    about = {"general.architecture": "qwen3", "qwen3.context_length": 262_144}
    provider.pages = {"/api/show": {"model_info": about, "parameters": parameters, "capabilities": ["tools"]}}
    script(provider, fine)
    model = client(provider, model=name, api_base=provider.url + base, context_tokens=setting)
    await model.reply(hello())
    assert provider.requests[0].body["options"]["num_ctx"] == await model.window() == window


async def test_claude_behind_a_gateways_alias_is_still_cached(providers):
    provider = providers["claude gateway"]
    entry = {"model_name": "smart", "litellm_params": {"model": "anthropic/claude-sonnet-5-5"}, "model_info": {}}
    provider.pages = {"/model/info": {"data": [entry]}}
    script(provider, fine)
    reply = await client(provider, model="litellm_proxy/smart").reply(hello())
    assert "cache_control" in str(provider.requests[0].body) and reply.usage.cost == pytest.approx(0.0003)


async def test_the_operators_word_counts_before_the_servers(providers):
    provider = providers["openai"]
    provider.pages = SERVERS["llama.cpp"][0]
    options = {"models": {"local": {"context_tokens": 2_048, "sees_images": False}}}
    route = await route_of(client(provider, model="local", context_tokens=5_000, options=options))
    assert (route.window, route.sees_images) == (2_048, False)
    assert await client(provider, model="local", context_tokens=5_000).window() == 5_000


async def test_an_azure_deployment_of_a_reasoning_model_gets_the_format_that_it_needs(providers):
    provider = providers["responses"]
    script(provider, fine)
    options = {"models": {"azure/team": {"base_model": "gpt-6.1-sol"}}}
    model = client(provider, model="azure/team", api_base=provider.origin, options=options)
    assert (await model.reply(hello())).usage.cost == pytest.approx(0.0003)
    assert (provider.requests[0].model, await model.window()) == ("team", 922_000)


async def test_openais_own_reasoning_models_use_the_responses_format(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "x")
    names = [
        (await route_of(LiteLLMModel(name, Settings(), ModelOptions()))).name for name in ("gpt-6.2-sol", "gpt-4.1")
    ]
    assert names == ["openai/responses/gpt-6.2-sol", "openai/gpt-4.1"]


@pytest.mark.parametrize(
    ("name", "setting", "words", "limit"),
    [
        ("openai/gpt-4.1", None, 1, 32_768),
        ("openai/gpt-4.1", 500, 1, 500),
        ("openai/gpt-4o", 10**6, 1, 16_384),
        ("local", None, 1, None),
        ("mistral/mistral-large-latest", None, 1, None),
        ("local", 16_000, 12_000, 7_000),
    ],
)
async def test_a_reply_may_be_as_long_as_the_model_and_the_window_allow(providers, name, setting, words, limit):
    script(providers["openai"], fine)
    model = client(providers["openai"], model=name, max_output_tokens=setting)
    await model.reply(Request("", [user("word " * words)]))
    assert providers["openai"].requests[0].body.get("max_tokens") == limit


@pytest.mark.parametrize(
    ("wire", "name", "sent"),
    [
        ("openai", "local", "'reasoning_effort': 'high'"),
        ("openai", "lm_studio/local", "'reasoning_effort': 'high'"),
        ("responses", None, "'effort': 'high'"),
        ("anthropic", None, "'effort': 'high'"),
        ("gemini", None, "'thinkingLevel': 'high'"),
        ("openai", "openai/gpt-4.1", None),
    ],
)
async def test_the_effort_goes_to_each_model_that_may_reason(providers, wire, name, sent):
    provider = providers[wire]
    script(provider, fine)
    await client(provider, model=name or provider.wire.model, options={"reasoning_effort": "High"}).reply(hello())
    (request,) = provider.requests
    assert sent in str(request.body) if sent else "high" not in str(request.body)


async def test_extra_parameters_go_to_the_model_that_they_were_given_for(providers):
    provider = providers["openai"]
    script(provider, lambda request: request.fail(402), fine)
    options = {"parameters": {"temperature": 0.2, "top_k": 40}, "models": {"spare": {"parameters": {"seed": 7}}}}
    await client(provider, model="local", fallback_model="spare", options=options).reply(hello())
    sent = [{key: request.body.get(key) for key in ("temperature", "top_k", "seed")} for request in provider.requests]
    assert sent == [{"temperature": 0.2, "top_k": 40, "seed": None}, {"temperature": None, "top_k": None, "seed": 7}]


@pytest.mark.parametrize("name", ["openai/gpt-4.1", "xai/grok-4.7"])
async def test_a_conversation_keeps_one_cache_key_that_tells_nothing_of_it(providers, name):
    provider = providers["openai"]
    script(provider, fine)
    for conversation in ("slack:C1:1", "slack:C1:2", "slack:C1:1"):
        await client(provider, model=name).reply(hello(conversation=conversation))
    one, other, again = (
        each.body.get("prompt_cache_key") or each.headers["x-grok-conv-id"] for each in provider.requests
    )
    assert one == again != other and "slack" not in one


async def test_openais_address_in_the_environment_is_another_server_and_keeps_the_older_format(providers, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", providers["openai"].key)
    monkeypatch.setenv("OPENAI_API_BASE", providers["openai"].url)
    assert (await route_of(LiteLLMModel("gpt-6.2-sol", Settings(), ModelOptions()))).name == "openai/gpt-6.2-sol"
