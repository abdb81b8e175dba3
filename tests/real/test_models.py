"""Real llama.cpp, Ollama and a real LiteLLM gateway: `make test-real`."""

import asyncio
import json
import re
from types import SimpleNamespace

import pytest

from bot.core.events import CallFinished, CallPlanned, Spent
from tests.fakes.providers.cache import PromptCache
from tests.models.test_recipes import findings
from tests.real import model_servers
from tests.real.model_servers import fetch, free_port, serving
from tests.rig import Rig

pytestmark = pytest.mark.timeout(900)
PATIENCE = 300
ONE_THREAD = {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}  # two would spin against the bot on a small machine
CALL = '<tool_call>\n{"name": "list_files", "arguments": {}}\n</tool_call>'  # the model is too small to think of it
NEVER_ENDING = "[defaults.parameters]\nignore_eos = true\ntemperature = 1.5"
MUST_CALL = '[defaults.parameters]\ntool_choice = "required"\ntemperature = 0\nparallel_tool_calls = false'


@pytest.fixture(scope="module")
def ollama(request, tmp_path_factory):
    log = tmp_path_factory.mktemp("ollama") / "log"
    with model_servers.ollama(request.config.cache, log) as (url, file):
        yield SimpleNamespace(url=url, file=file, log=log)


@pytest.fixture(scope="module")
def llama(request, ollama, tmp_path_factory):
    program, port = model_servers.from_conda_forge(request.config.cache, "llama.cpp", "llama-server"), free_port()
    folder, url = tmp_path_factory.mktemp("llama"), f"http://127.0.0.1:{port}"
    (folder / "template").write_text(model_servers.JINJA)
    command = [program, "--model", ollama.file, "--jinja", "--chat-template-file", "template", "--port", str(port)]
    command += ["--ctx-size", "6144", "--parallel", "1", "--threads", "1"]
    with serving(command, f"{url}/health", folder / "log", **ONE_THREAD):
        env = {"STEERBOT_MODEL": "local", "STEERBOT_API_BASE": f"{url}/v1"}
        yield SimpleNamespace(url=url, env=env, log=folder / "log")
    assert not re.search(r"(error|failed).*grammar", (folder / "log").read_text(), re.IGNORECASE)


@pytest.fixture
async def start(chat, tmp_path):
    rigs = []

    async def start(env, **options):
        rigs.append(Rig(chat, SimpleNamespace(env=env), tmp_path))
        return await rigs[-1].start(**options)

    yield start
    for rig in rigs:
        await rig.stop()


async def test_doctor_finds_llama_cpps_window_and_its_tools_compile(llama):
    (check,) = await findings(llama.env | {"STEERBOT_MAX_OUTPUT_TOKENS": "10"})
    assert not check.fix and "Window: 6,144 tokens" in check.finding and "Price: unknown" in check.finding


async def test_a_tool_call_goes_to_llama_cpp_and_back(llama, chat, start):
    bot = await start(llama.env, toml=MUST_CALL, max_steps=2, max_output_tokens=50)
    await chat.mention(f"Reply with exactly this, and nothing else:\n{CALL}")
    await chat.until(lambda: len(bot.events(Spent)) > 1, PATIENCE)
    first, second = bot.events(Spent)[:2]
    assert (bot.events(CallPlanned)[0].tool, bot.events(CallFinished)[0].outcome) == ("list_files", "ok")
    assert not second.estimated and second.cached_tokens > 0.9 * first.input_tokens


async def test_a_steer_and_a_stop_end_the_generation_on_llama_cpp(llama, chat, start):
    async def slot_is(condition):
        async with asyncio.timeout(20):
            while not condition(slot := (await asyncio.to_thread(fetch, f"{llama.url}/slots"))[0]):
                await asyncio.sleep(0.05)
        return slot

    bot = await start(llama.env, toml=NEVER_ENDING)
    thread = (await chat.mention("Tell a long story.")).thread
    await chat.until(lambda: any("✍️" in post.text for post in chat.posts(thread)), PATIENCE)
    before = await slot_is(lambda slot: slot["is_processing"])
    await chat.say(thread, "Make it about a cat.")
    await slot_is(lambda slot: slot["is_processing"] and slot["id_task"] != before["id_task"])
    assert f"cancel task, id_task = {before['id_task']}" in llama.log.read_text()
    await chat.say(thread, "stop")
    await slot_is(lambda slot: not slot["is_processing"])
    assert [spent.aside for spent in bot.events(Spent)] == [True, True]


async def test_an_overflow_on_llama_cpp_is_mended(llama, chat, start):
    bot = await start(llama.env, context_tokens=100_000, max_output_tokens=8)
    thread = (await chat.mention("the quick brown fox " * 1_200)).thread
    await chat.until(lambda: bot.said(thread, "shorter task"), PATIENCE)
    await chat.say(thread, "Say hello.")
    await chat.until(lambda: bot.said(thread, "replaced it with a summary"), PATIENCE)


@pytest.mark.parametrize(("name", "path"), [("ollama_chat/smol", ""), ("smol", "/v1")])
async def test_ollama_loads_the_model_with_the_window_that_was_found(ollama, name, path):
    env = {"STEERBOT_MODEL": name, "STEERBOT_API_BASE": ollama.url + path, "STEERBOT_MAX_OUTPUT_TOKENS": "10"}
    (check,) = await findings(env)
    assert not check.fix and "Window: 8,192 tokens" in check.finding
    assert [model["context_length"] for model in fetch(f"{ollama.url}/api/ps")["models"]] == [8_192]
    assert "truncating" not in ollama.log.read_text()


@pytest.mark.parametrize("wire", ["anthropic"])
@pytest.mark.parametrize("name", ["litellm_proxy/smart", "smart"])
async def test_claude_behind_a_gateway_is_priced_and_cached_and_keeps_its_thinking(
    request, chat, model, start, tmp_path, name
):
    behind = {"model": "anthropic/claude-sonnet-5-5", "api_base": model.url, "api_key": model.key}
    config = {"model_list": [{"model_name": "smart", "litellm_params": behind}]}
    (tmp_path / "gateway.yaml").write_text(json.dumps(config))
    port, key = free_port(), "sk-gateway-0123456789-abcdefghijklmnop"
    program = model_servers.gateway_program(request.config.cache)
    command = [program, "--config", "gateway.yaml", "--host", "127.0.0.1", "--port", str(port)]
    env = {"LITELLM_MASTER_KEY": key, "LITELLM_OFFLINE_MODE": "true", "LITELLM_LOCAL_MODEL_COST_MAP": "True"}
    cache = model.wire.cache = PromptCache()
    with serving(command, f"http://127.0.0.1:{port}/health/liveliness", tmp_path / "gateway.log", **env):
        bot = await start(
            {"STEERBOT_MODEL": name, "STEERBOT_API_BASE": f"http://127.0.0.1:{port}/v1", "STEERBOT_API_KEY": key}
        )
        thread = (await chat.mention("Look at both.")).thread
        first = await model.next()
        for what in "ab":
            first.think(f"Now {what}.")
            first.add_call("look", {"what": what})
        first.calls()
        cache.now += 20 * 60
        second = await model.next()
        second.say("Both seen.")
        await bot.post(thread, "Both seen.")
    assert second.results == ["did a", "did b"] and json.dumps(second.body).count('"signature"') == 2
    spent = bot.events(Spent)
    assert spent[1].cached_tokens == spent[0].input_tokens and 0 < spent[1].cost < spent[0].cost / 4
