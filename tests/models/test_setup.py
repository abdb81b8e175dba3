import os
import subprocess
import sys

import pytest

from bot.config.settings import DEFAULT_MODELS, Settings
from bot.core.errors import SetupError
from bot.models.choice import default_model
from bot.models.client import LiteLLMModel
from bot.models.litellm_loader import load_litellm
from bot.models.route import find_route
from tests.models.support import client, fine, hello, script


@pytest.mark.parametrize("key", DEFAULT_MODELS)
async def test_each_key_picks_a_current_priced_model_that_calls_tools(key, monkeypatch):
    name, litellm = default_model({"ANTHROPIC_API_KEY": " ", key: "x"}), await load_litellm()
    with pytest.raises(SetupError, match=key):
        await LiteLLMModel(name, Settings()).check()
    monkeypatch.setenv(key, "x")
    assert find_route(litellm, name, Settings()).priced
    assert litellm.supports_function_calling(name)
    assert not litellm.get_model_info(name).get("deprecation_date")


def test_no_key_picks_no_model():
    assert default_model({"HOME": "/"}) == ""


async def test_an_unknown_provider_is_explained():
    with pytest.raises(SetupError, match="provider/model"):
        await LiteLLMModel("antropic/sonet", Settings()).check()


async def test_a_check_generates_nothing_unless_asked(provider):
    script(provider, fine)
    await client(provider).check()
    assert not provider.requests
    await client(provider).check(probe=True)
    assert len(provider.requests) == 1


async def test_a_name_missing_from_the_servers_list_is_tried(providers):
    provider = providers["openai"]
    provider.listed = ["org/local"]
    script(provider, lambda request: fine(request) if request.model == "alias" else request.fail(404))
    await client(provider, model="org/local").check()
    await client(provider, model="alias").check()
    with pytest.raises(SetupError, match="typo was not found"):
        await client(provider, model="typo").check()
    assert [(request.model, request.body["max_tokens"]) for request in provider.requests] == [("alias", 1), ("typo", 1)]


async def test_a_name_unknown_to_litellm_is_tried(providers, monkeypatch):
    provider = providers["anthropic"]
    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.url)
    script(provider, lambda request: request.fail(404))
    with pytest.raises(SetupError, match="not found"):
        await client(provider, model="anthropic/typo", api_base="").check()


async def test_an_objection_to_one_token_passes_a_probe_and_any_other_rejection_fails_it(provider):
    script(provider, lambda request: request.fail(400, "max_output_tokens must be at least 16"))
    await client(provider).check(probe=True)
    script(provider, lambda request: request.fail(400, "No credit"))
    with pytest.raises(SetupError, match="No credit"):
        await client(provider).check(probe=True)


async def test_a_check_finds_a_wrong_key_for_a_custom_server(providers):
    with pytest.raises(SetupError, match="STEERBOT_API_KEY"):
        await client(providers["openai"], api_key="wrong-wrong").check()


async def test_an_outage_fails_only_a_probe(providers):
    provider = providers["openai"]
    provider.listed = []
    script(provider, lambda request: request.fail(503))
    await client(provider).check()
    with pytest.raises(SetupError, match="unavailable"):
        await client(provider).check(probe=True)


@pytest.mark.parametrize(("main", "other"), [("openai/gpt-4.1", "anthropic"), ("local", "openai")])
async def test_the_key_and_address_never_go_to_another_provider(providers, monkeypatch, main, other):
    first, second = providers["gemini"], providers[other]
    second.key = "the-other-providers-key"
    monkeypatch.setenv(f"{other.upper()}_API_KEY", second.key)
    monkeypatch.setenv(f"{other.upper()}_API_BASE", second.url)
    monkeypatch.delenv(f"{other.upper()}_BASE_URL", raising=False)
    script(second, fine)
    await client(first, second.wire.model, model=main).reply(hello())
    assert (first.keys, second.keys) == (set(), {second.key})


async def test_a_compatible_server_gets_no_openai_key_and_has_no_price(providers, monkeypatch):
    provider = providers["openai"]
    provider.key = "unset"
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    script(provider, fine)
    reply = await client(provider, model="local", api_key=None).reply(hello())
    assert (provider.keys, reply.cost) == ({"unset"}, None)


async def test_an_address_without_a_model_is_refused(providers):
    with pytest.raises(SetupError, match="STEERBOT_MODEL"):
        await client(providers["openai"], "openai/gpt-4.1", model="").check()


async def test_the_window_is_the_models_unless_it_is_set(providers):
    provider = providers["openai"]
    assert await client(provider).window() > 1_000_000
    assert await client(provider, model="local").window() == 32_000
    assert await client(provider, context_tokens=5000).window() == 5000


LOADING = """
import asyncio, os, sys
from bot.models.litellm_loader import load_litellm
import bot.models.client

async def main():
    assert "litellm" not in sys.modules
    waiting = asyncio.create_task(load_litellm())
    await asyncio.sleep(0)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled() and not hasattr(sys.modules.get("litellm"), "acompletion")
    await load_litellm()
    assert "FROM_DOTENV" not in os.environ and not dialled
    assert "module_level_client" in vars(sys.modules["litellm"]), "the warm-up no longer reads the certificates"

dialled = []
sys.addaudithook(lambda event, details: event in ("socket.connect", "socket.getaddrinfo") and dialled.append(details))
asyncio.run(main())
"""


def test_loading_is_lazy_offline_quiet_and_survives_a_cancelled_waiter(tmp_path, pytestconfig):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(pytestconfig.rootpath)}
    done = subprocess.run([sys.executable, "-c", LOADING], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
