import asyncio

import pytest

from bot.acp import driver, process, turn
from bot.acp.presets import launch_of
from bot.app.configuration import Configuration
from bot.cli.doctor import check_agent
from bot.config.settings import load_settings
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import CallFinished


async def test_a_dead_or_hung_agent_gives_a_clear_ending_and_the_next_message_works(bot, chat, model, monkeypatch):
    monkeypatch.setattr(turn, "CANCEL_SECONDS", 0.1)
    await bot.start()
    thread, request = await bot.begin()
    request.call("tool", command="die")
    assert "I fell over." in (await bot.post(thread, "Failed: fake-agent exited with code 3")).text

    await chat.say(thread, "again")
    (await model.next()).call("tool", command="touch frozen; kill -STOP $PPID")
    await bot.file_appears("frozen")
    await chat.say(thread, "!now wake up")
    assert "wake up" in (await model.next()).last
    await bot.start(model_timeout=0.01)
    await bot.post(thread, "(STEERBOT_MODEL_TIMEOUT), so I ended it")


@pytest.mark.parametrize(
    ("limit", "value", "command"),
    [
        ("max_steps", 2, "true"),
        ("max_run_cost", 0.5, "true"),
        ("max_run_tokens", 17_500, "true"),
        ("max_run_seconds", 0.3, "sleep 1000"),
    ],
)
async def test_the_runs_limits_bind_the_agent(bot, chat, model, limit, value, command):
    bot.env["FOR_AGENT_PRICE"] = "0.25" if limit == "max_run_cost" else "0"
    model.auto = lambda request: request.call("tool", command=command)
    await bot.start(**{limit: value})
    thread = (await chat.mention("go")).thread
    await bot.post(thread, f"(STEERBOT_{limit.upper()})")
    assert len(model.requests) <= 3
    assert ("unknown" in (await bot.card(thread, "Out of budget")).text) == (limit != "max_run_cost")


async def test_a_signed_out_agent_says_how_to_sign_in_and_the_task_is_kept_unread(bot, chat):
    del bot.env["FOR_AGENT_MODEL_KEY"]
    await bot.start()
    task = await chat.mention("go")
    assert "FOR_AGENT_" in (await bot.post(task.thread, "is not signed in")).text
    await bot.post(task.thread, "parked, unread")
    assert "🧭" not in task.reactions


@pytest.mark.parametrize(
    ("command", "settings", "error"),
    [
        ("Claude Code", {}, "npm install -g @agentclientprotocol/claude-agent-acp"),
        ("clod", {}, "name a preset: claude, codex"),
        ("fake-agent 'open", {}, "quotes closed"),
        ("absent", {"sandbox_image": "any"}, "not found in the sandbox"),
        ("fake-agent", {"sandbox": "none"}, "needs a sandbox"),
        ("sleep 1000", {}, "did not start"),
        ("head -c 40000000 /dev/zero", {}, "over 32 MiB"),
    ],
)
async def test_an_agent_that_cannot_work_is_explained(bot, monkeypatch, command, settings, error):
    monkeypatch.setattr(process, "START_SECONDS", 0.1 if "sleep" in command else 30)
    if "Claude" in command:
        monkeypatch.setenv("PATH", "")
    bot.configure(**settings)
    with pytest.raises(SteerbotError, match=error):
        await check_agent(command, Configuration.load(bot.env))


def test_a_missing_extra_names_the_fix(bot, monkeypatch):
    monkeypatch.setattr(driver, "find_spec", lambda name: None)
    with pytest.raises(SetupError, match=r"pip install .*\[acp\]"):
        driver.ExternalDriver("qwen", (), load_settings(bot.env), bot.env)


@pytest.mark.parametrize("typed", ["qwen", " Qwen Code ", "QWEN-CODE", "qwen --acp"])
def test_a_preset_takes_arguments_and_only_the_variables_set_aside_for_it(typed, tmp_path):
    env = {"FOR_AGENT_OPENAI_API_KEY": "its own", "ANTHROPIC_API_KEY": "the bot's"}
    launch = launch_of(typed, ["-m", "big one"], env, tmp_path)
    assert launch.argv == ("qwen", "--acp", "-m", "big one")
    assert [*launch.providers[0].model_keys.values()] == ["its own"] and "OPENAI_API_KEY" in launch.env
    assert not {"its own", "the bot's"} & set(launch.env.values())


async def test_in_a_shutdown_an_agents_command_finishes_and_one_that_is_thinking_is_ended(bot, chat, model):
    await bot.start(shutdown_seconds=600)
    _, working = await bot.begin()
    working.call("tool", command="touch started; until [ -e go ]; do sleep 0.01; done; touch finished")
    await bot.file_appears("started")
    _, thinking = await bot.begin()
    stopping = asyncio.create_task(bot.stop())
    await thinking.closed()
    (folder,) = (path.parent for path in bot.folder.glob("data/workspaces/*/files/started"))
    (folder / "go").touch()
    await stopping
    assert (folder / "finished").exists() and [call.outcome for call in bot.events(CallFinished)] == ["ok"]
