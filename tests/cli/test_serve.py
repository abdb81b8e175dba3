"""`steerbot serve` as a real process."""

import json

import psutil
import pytest

from tests.acp.conftest import alive
from tests.fakes.forks import fork_steerbot
from tests.fakes.stages.discord import DiscordStage
from tests.proof.process import eventually
from tests.rig import STEERBOT, clean_environment

WAIT_FOR_GO = "touch started; until [ -e go ]; do sleep 0.01; done"


async def command(served, *words, **env):
    process = await fork_steerbot(*words, env=clean_environment() | served.env | env, cwd=served.folder)
    out, err = await process.communicate()
    return process.returncode, out.decode(), err.decode()


@pytest.mark.on("slack", "discord")
async def test_steer_decide_approve_and_stop_leave_an_audit_trail(served, chat, model):
    await served.start(command=[STEERBOT])
    thread, request = await served.begin("ship the fix")

    request.calls(("shell", {"command": WAIT_FOR_GO}), ("shell", {"command": "touch unwanted"}))
    await served.file_appears("started")
    await served.receipt(await chat.say(thread, "use staging"), "👀")
    (served.workspace() / "go").touch()
    request = await model.next()
    assert "[USER GUIDANCE]: use staging" in request.last and not (served.workspace() / "unwanted").exists()

    request.call("decide", question="Which region?", options=["EU", "US"])
    question = await served.post(thread, "Which region?")
    await chat.click(question, question.buttons[0])
    request = await model.next()
    assert request.last == "alice answered: EU"

    request.call("shell", command="env; touch shipped", outside=True)
    prompt = await served.approval(thread)
    assert not (served.workspace() / "shipped").exists()
    await chat.react(prompt, "✅")
    request = await model.next()
    assert (served.workspace() / "shipped").exists() and "TOKEN" not in request.last and "KEY" not in request.last

    request.call("shell", command="touch again; sleep 1000")
    await served.file_appears("again")
    await chat.slash("stop", thread)
    await served.post(thread, "Stopped by alice")
    assert psutil.Process(served.process.pid).children(recursive=True) == []
    assert await served.stop() == 0

    (run,) = json.loads((await command(served, "runs", "--json"))[1])
    assert "ship the fix" in (await command(served, "runs"))[1] and run["outcome"] == "stopped"
    trail = (await command(served, "runs", run["id"][:5].upper()))[1]
    alice = f"alice ({chat.ids['alice']})"
    for line in (f"{alice} [steer", f"answered by {alice}: EU", f"approved by {alice}", f"{alice} stopped", "killed"):
        assert line in trail
    exported = json.loads((await command(served, "runs", run["id"], "--json"))[1])
    assert sum(event["event"] == "CallStarted" for event in exported["events"]) == 4
    lines = [json.loads(line) for line in served.log.splitlines()]
    assert any(line.get("run") == run["id"] for line in lines) and "staging" not in served.log


async def test_after_sigterm_a_run_resumes_and_a_second_process_is_refused(served, chat, model):
    await served.start()
    thread, _ = await served.begin()
    code, _, error = await command(served, "serve")
    assert code == 1 and "already running slack" in error
    await served.stop()
    await served.start()
    (await model.next()).say("resumed")
    await served.post(thread, "resumed")


@pytest.mark.parametrize("discord_token", ["right", "wrong"])
async def test_both_platforms_share_a_process_and_one_failing_leaves_the_other_up(served, chat, model, discord_token):
    discord = DiscordStage()
    await discord.start()
    served.env |= discord.env | ({"DISCORD_BOT_TOKEN": "wrong.token.here"} if discord_token == "wrong" else {})
    model.auto = lambda request: request.say("hello there")
    try:
        await served.start(allowed_users="*")
        await served.post((await chat.mention("hi")).thread, "hello there")
        if discord_token == "right":
            await discord.ready()
            task = await discord.mention("hi")
            await discord.until(lambda: any(post.text == "hello there" for post in discord.posts(task.thread)))
        else:
            assert "DISCORD_BOT_TOKEN" in served.log and "Traceback" not in served.log
    finally:
        await served.stop()
        await discord.close()


@pytest.mark.parametrize(
    ("name", "value", "named"),
    [
        ("SLACK_BOT_TOKEN", "xoxb-wrong-0123456789", "SLACK_BOT_TOKEN"),
        ("SLACK_APP_TOKEN", "xapp-wrong-0123456789", "SLACK_APP_TOKEN"),
        ("STEERBOT_MODEL", "nosuchprovider/model", "nosuchprovider"),
        ("STEERBOT_MAX_STEERS", "five", "STEERBOT_MAX_STEERS"),
        ("STEERBOT_DATA_DIR", "/dev/null/data", "STEERBOT_DATA_DIR"),
    ],
)
async def test_a_wrong_setting_gives_one_clear_message_and_a_failing_exit(served, name, value, named):
    extra = {"STEERBOT_API_BASE": ""} if name == "STEERBOT_MODEL" else {}
    code, _, error = await command(served, "serve", STEERBOT_LOG_LEVEL="warning", **{name: value}, **extra)
    assert code == 1 and named in error and len(error.splitlines()) == 1 and "0123456789" not in error


@pytest.mark.on("slack", "discord")
async def test_two_people_steer_answer_approve_and_stop_one_run(served, chat, model):
    await served.start()
    thread, first = await served.begin("ship the fix")
    await chat.say(thread, "use staging", "bob")
    await first.closed()
    (request := await model.next()).call("decide", question="Which region?", options=["EU", "US"])
    assert "[USER GUIDANCE]: use staging\nFrom bob" in request.last
    await served.post(thread, "Which region?")
    await chat.say(thread, "2", "bob")
    (request := await model.next()).call("shell", command="touch pushed", outside=True)
    assert request.last == "bob answered: US"

    withdrawn = await served.approval(thread)
    await chat.say(thread, "wait, don't push", "bob")
    await chat.react(withdrawn, "✅")
    (request := await model.next()).call("shell", command="touch drafted", outside=True)
    assert "wait, don't push" in request.last
    prompt = await served.approval(thread, 2)
    await chat.react(prompt, "✅", "bob")
    assert "Only alice" in (await served.until(lambda: chat.whispers("bob")))[0]
    assert not (served.workspace() / "drafted").exists()
    await chat.react(prompt, "✅")
    (await model.next()).call("shell", command="touch again; sleep 1000")
    await served.file_appears("again")
    await chat.say(thread, "stop", "bob")
    await served.post(thread, "Stopped by bob")
    assert psutil.Process(served.process.pid).children(recursive=True) == []
    assert sorted(path.name for path in served.workspace().iterdir()) == ["again", "drafted"]


async def terminated_during_an_approved_command(served, chat, **settings):
    await served.start(**settings)
    thread, request = await served.begin()
    approved = {"command": f"{WAIT_FOR_GO}; echo pushed", "outside": True}
    request.calls(("shell", approved), ("shell", {"command": "touch next"}))
    await chat.react(await served.approval(thread), "✅")
    await served.file_appears("started")
    _, thinking = await served.begin("another job")
    served.process.terminate()
    assert await eventually(lambda: "Shutting down" in served.log)
    return thread, thinking


@pytest.mark.on("slack", "discord")
async def test_on_sigterm_a_running_command_finishes_and_nothing_new_starts(served, chat, model):
    thread, thinking = await terminated_during_an_approved_command(served, chat)
    thinking.call("shell", command="touch next")
    await served.receipt(await chat.say(thread, "!later and tag it"), "⏭️")
    (next(served.folder.glob("data/workspaces/*/files/started")).parent / "go").touch()
    assert await served.process.wait() == 0
    assert not list(served.folder.glob("data/workspaces/*/files/next")) and len(model.requests) == 2

    model.auto = lambda request: request.say(f"Results: {request.results}")
    await served.start()
    await served.post(thread, "Results: ['pushed', '[No output.]']")
    assert not served.said(thread, "may have run")


async def test_a_stop_still_works_during_a_shutdown(served, chat):
    thread, _ = await terminated_during_an_approved_command(served, chat, shutdown_seconds=600)
    await chat.say(thread, "stop", "bob")
    assert await served.process.wait() == 0 and served.said(thread, "Stopped by bob")


@pytest.mark.parametrize("how", ["time runs out", "a second signal"])
async def test_a_command_that_outlasts_the_shutdown_is_killed_and_reported(served, chat, how):
    seconds = 0.2 if how == "time runs out" else 600
    thread, _ = await terminated_during_an_approved_command(served, chat, shutdown_seconds=seconds)
    if how == "a second signal":
        served.process.terminate()
    assert await served.process.wait() == 0 and not alive(str(served.folder))
    await served.start()
    await served.post(thread, "may have run")


async def test_it_serves_when_only_a_channel_has_a_model_and_says_so_elsewhere(served, chat, model):
    served.env |= {"OPENROUTER_API_BASE": model.url, "OPENROUTER_API_KEY": model.key}
    served.env = {name: value for name, value in served.env.items() if name not in model.env}
    await served.start(toml=f'[channels.{chat.channel}]\nmodel = "openrouter/openai/gpt-4.1"')
    await served.begin()
    await served.post((await chat.dm("hello")).thread, "No model is set")
