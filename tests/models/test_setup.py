import os
import subprocess
import sys

import pytest

from bot.config.models import ModelOptions
from bot.config.settings import DEFAULT_MODELS, Settings
from bot.core.errors import SetupError
from bot.models.base import ModelFailed
from bot.models.checks import check_names
from bot.models.choice import default_model
from bot.models.client import LiteLLMModel
from bot.models.litellm_loader import load_litellm
from tests.models.support import client, fine, hello, route_of, script


@pytest.mark.parametrize("key", DEFAULT_MODELS)
async def test_each_key_picks_a_current_priced_model_that_calls_tools(key, monkeypatch):
    name, litellm = default_model({"ANTHROPIC_API_KEY": " ", key: "x"}), await load_litellm()
    with pytest.raises(SetupError, match=key):
        await check_names(LiteLLMModel(name, Settings(), ModelOptions()))
    monkeypatch.setenv(key, "x")
    assert (await route_of(LiteLLMModel(name, Settings(), ModelOptions()))).price
    assert litellm.supports_function_calling(name)
    assert not litellm.get_model_info(name).get("deprecation_date")


def test_no_key_picks_no_model():
    assert default_model({"HOME": "/"}) == ""


async def test_an_unknown_provider_is_explained():
    with pytest.raises(SetupError, match="provider/model"):
        await check_names(LiteLLMModel("antropic/sonet", Settings(), ModelOptions()))


async def test_a_check_of_a_known_model_generates_nothing(provider):
    await check_names(client(provider))
    assert not provider.requests


async def test_a_name_missing_from_the_servers_list_is_tried(providers):
    provider = providers["openai"]
    provider.pages = {"/v1/models": {"data": [{"id": "org/local"}]}}
    script(provider, lambda request: fine(request) if request.model == "alias" else request.fail(404))
    await check_names(client(provider, model="org/local"))
    await check_names(client(provider, model="alias"))
    with pytest.raises(SetupError, match="typo was not found"):
        await check_names(client(provider, model="typo"))
    assert [(request.model, request.body["max_tokens"]) for request in provider.requests] == [
        ("alias", 16),
        ("typo", 16),
    ]


async def test_a_name_unknown_to_litellm_is_tried(providers, monkeypatch):
    provider = providers["anthropic"]
    monkeypatch.setenv("ANTHROPIC_API_BASE", provider.url)
    script(provider, lambda request: request.fail(404))
    with pytest.raises(SetupError, match="not found"):
        await check_names(client(provider, model="anthropic/typo", api_base=""))


async def test_a_check_finds_a_wrong_key_for_a_custom_server(providers):
    with pytest.raises(SetupError, match="STEERBOT_API_KEY"):
        await check_names(client(providers["openai"], api_key="wrong-wrong"))


async def test_an_outage_does_not_fail_a_check(providers):
    provider = providers["openai"]
    provider.pages = {"/v1/models": {"data": []}}
    script(provider, lambda request: request.fail(503))
    await check_names(client(provider))
    assert len(provider.requests) == 1


async def test_vertex_without_its_libraries_names_the_extra(providers, monkeypatch):
    monkeypatch.setattr("bot.models.access.find_spec", lambda name: None)
    with pytest.raises(SetupError, match="vertex extra"):
        await check_names(client(providers["vertex"]))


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
    assert (provider.keys, reply.usage.cost) == ({"unset"}, None)


@pytest.mark.parametrize(
    "prefix", ["litellm_proxy", "cerebras", "deepinfra", "custom_openai", "hosted_vllm", "lm_studio"]
)
async def test_no_other_host_of_openais_format_gets_openais_key(providers, monkeypatch, prefix):
    provider = providers["openai"]
    monkeypatch.setenv("OPENAI_API_KEY", "meant-for-openai")
    with pytest.raises(ModelFailed, match="did not accept the key"):
        await client(provider, model=f"{prefix}/local", api_key=None).reply(hello())
    assert provider.keys and "meant-for-openai" not in provider.keys


async def test_an_objection_to_the_limit_on_tokens_does_not_fail_a_check(providers):
    provider = providers["openai"]
    provider.pages = {"/v1/models": {"data": []}}
    script(provider, lambda request: request.fail(400, "'max_tokens' is not supported with this model"))
    await check_names(client(provider))
    assert provider.requests


async def test_an_address_without_a_model_is_refused(providers):
    with pytest.raises(SetupError, match="STEERBOT_MODEL"):
        await check_names(client(providers["openai"], "openai/gpt-4.1", model=""))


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


FIRST_CALL = """
import asyncio, psutil
from bot.models.litellm_loader import load_litellm
from tests.fakes.model import FakeModel
from tests.models.support import client, hello

async def main():
    server = FakeModel()
    await server.start()
    server.auto = lambda request: request.say("Hello.")
    await load_litellm()
    before = psutil.Process().memory_info().rss
    await client(server).reply(hello())
    print(psutil.Process().memory_info().rss - before)
    await server.close()

asyncio.run(main())
"""


def test_a_call_loads_no_tokenizer(pytestconfig):
    added = subprocess.check_output([sys.executable, "-c", FIRST_CALL], cwd=pytestconfig.rootpath)
    assert int(added) < 50_000_000


def test_loading_is_lazy_offline_quiet_and_survives_a_cancelled_waiter(tmp_path, pytestconfig):
    (tmp_path / ".env").write_text("FROM_DOTENV=1\n")
    env = {"PATH": os.environ["PATH"], "PYTHONPATH": str(pytestconfig.rootpath)}
    done = subprocess.run([sys.executable, "-c", LOADING], cwd=tmp_path, env=env, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
