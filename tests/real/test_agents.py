"""Real agents from npm, through Slack, against the loopback model: `make test-real`."""

import json
import subprocess
from dataclasses import replace

import pytest

from bot.acp.presets import PRESETS
from bot.core.events import CallFinished, CallPlanned
from tests.acp.conftest import alive, put_on_path, rig_for
from tests.acp.test_mcp_tools import settings_for
from tests.fakes.mcp_remote import RemoteMcp

pytestmark = pytest.mark.timeout(600)
VERSIONS = {"qwen": "0.15.10", "opencode": "1.19.5"}
SHELLS = {"qwen": ("run_shell_command", {"is_background": False}), "opencode": ("bash", {"description": "A command"})}


@pytest.fixture(params=VERSIONS)
def name(request, monkeypatch):
    name = request.param
    prefix = request.config.cache.mkdir(f"{name}-{VERSIONS[name]}")
    if not (prefix / "bin" / name).exists():
        subprocess.run(
            ["npm", "install", "-g", "--prefix", prefix, f"{PRESETS[name].package}@{VERSIONS[name]}"], check=True
        )
    put_on_path(monkeypatch, prefix / "bin")
    monkeypatch.setitem(PRESETS, name, replace(PRESETS[name], hosts=()))
    return name


@pytest.fixture
async def bot(name, chat, model, tmp_path):
    provider = {"npm": "@ai-sdk/openai-compatible", "options": {"baseURL": model.url, "apiKey": model.key}}
    config = {"model": "local/m", "provider": {"local": provider | {"models": {"m": {}}}}}
    given = {
        "qwen": {"OPENAI_API_KEY": model.key, "OPENAI_BASE_URL": model.url, "OPENAI_MODEL": "m"},
        "opencode": {"OPENCODE_CONFIG_CONTENT": json.dumps(config)},
    }
    rig = rig_for(name, chat, model, tmp_path)
    rig.env |= {f"FOR_AGENT_{variable}": value for variable, value in given[name].items()}
    yield rig
    await rig.stop()


async def test_steer_approval_denial_stop_and_restart(name, bot, chat, model):
    tool, fixed = SHELLS[name]

    async def request_with(text):
        """Passes over side requests, such as for a title, and those of a turn that is being cancelled."""
        while True:
            request = await model.next(60)
            if not request.tools:
                request.say("A title")
            elif text in request.last:
                return request

    async def approve(request, command, number, mark="✅"):
        request.call(tool, command=command, **fixed)
        prompt = await bot.approval(thread, number)
        assert f"command: {command}" in prompt.text
        await chat.react(prompt, mark)

    await bot.start(toml='[defaults.tools]\nshell = "gate"')
    thread = (await chat.mention("do the job")).thread
    await request_with("do the job")
    await chat.say(thread, "use staging")
    request = await request_with("[USER GUIDANCE]: use staging")
    assert "do the job" in request.text

    await approve(request, "touch started; until test -e go; do sleep 0.1; done; echo first result", 1)
    await bot.file_appears("started")
    steer = await chat.say(thread, "and be quick")
    await bot.card(thread, "and be quick (waiting)")
    assert "🧭" not in steer.reactions
    (bot.workspace() / "go").touch()
    request = await request_with("and be quick")
    assert any("first result" in result for result in request.results)

    await approve(request, "ls -l", 2, "❌")  # an agent would not ask about this unless its preset made it
    request = await request_with("denied it")

    await approve(request, "touch again; sleep 1000", 3)
    await bot.file_appears("again")
    await bot.start()
    request = await request_with("May have run")
    assert any("first result" in result for result in request.results)

    marker = f"sleep 1000.{abs(hash(bot.folder))}"
    await approve(request, f"setsid {marker} & touch last; {marker}", 4)
    await bot.file_appears("last")
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert not alive(marker)

    await chat.say(thread, "just sum up")
    (await request_with("just sum up")).say("<promise>OUTSIDE:echo from outside</promise>")
    await chat.react(await bot.approval(thread, 5), "✅")
    (await request_with("> from outside")).say("All done.")
    assert (await bot.post(thread, "All done")).text == "All done."
    outcomes = [event.outcome for event in bot.events(CallFinished) if event.outcome != "held"]
    assert outcomes == ["ok", "denied", "may have run", "killed", "ok"]


async def test_the_channels_mcp_tools_are_offered_and_a_write_is_approved_once(name, bot, chat, model):
    async def request_with(text):
        while not (request := await model.next(60)).tools or text not in request.last:
            if not request.tools:
                request.say("A title")
        return request

    prefix = {"qwen": "mcp__steerbot__", "opencode": "steerbot_"}[name]
    async with RemoteMcp() as remote:
        await bot.start(toml=settings_for(remote))
        thread = (await chat.mention("do the job")).thread
        request = await request_with("do the job")
        assert "wiki__lookup" in str(request.body) and "wiki__enable" not in str(request.body)
        request.call(f"{prefix}wiki__lookup", text="a page")
        (await request_with("lookup ran")).call(f"{prefix}wiki__publish", text="the page")
        await chat.react(await bot.approval(thread), "✅")
        (await request_with("> publish ran")).call(f"{prefix}wiki__lookup", text="again")
        (await request_with("lookup ran")).say("All done.")
        await bot.post(thread, "All done")
    assert [name for name, _ in remote.calls] == ["lookup", "publish", "lookup"]
    assert [event.tool for event in bot.events(CallPlanned)] == ["wiki__lookup", "wiki__publish", "wiki__lookup"]
