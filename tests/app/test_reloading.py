"""A saved steerbot.toml applies without a restart."""

import asyncio
import json

import pytest

from bot.app import reloading
from bot.tools import mcp
from tests.run.test_background import answered
from tests.tools.test_mcp import OURS


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(reloading, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(reloading, "SETTLE_SECONDS", 0.01)


async def save(bot, toml):
    """As an editor does, by renaming. Returns once it has been applied."""
    applied = asyncio.Event()
    with bot.host.configuration.on_change(applied.set):
        (draft := bot.folder / "draft").write_text(toml)
        draft.replace(bot.folder / "steerbot.toml")
        async with asyncio.timeout(30):
            await applied.wait()


async def logged(caplog, text):
    async with asyncio.timeout(30):
        while text not in caplog.text:
            await asyncio.sleep(0.005)


async def test_a_new_run_gets_the_saved_file_and_a_broken_or_emptied_one_changes_nothing(bot, caplog):
    bot.env["DEPLOY_LOGIN"] = "an-ordinary-looking-value"
    await bot.start("")
    await save(bot, '[defaults]\ninstructions = "Answer in Dutch."\ncredentials = ["DEPLOY_LOGIN"]')
    (bot.folder / "steerbot.toml").write_text("[defaults]\naprovals = 2")
    await logged(caplog, "defaults.aprovals is not a key. The nearest is approvals")
    (bot.folder / "steerbot.toml").write_text("")
    await logged(caplog, "is gone or empty")
    _, request = await bot.begin("log in with an-ordinary-looking-value")
    assert "Answer in Dutch." in request.system and "log in with [secret]" in request.last


async def test_stricter_tool_rules_reach_a_working_run_and_looser_ones_do_not(bot, chat, model):
    await bot.start('[defaults.tools]\ndeploy = "gate"')
    thread, request = await bot.begin()
    await save(bot, '[defaults.tools]\nlook = "forbid"\ndeploy = "allow"')
    request = await answered(model, request, "look", what="logs")
    assert "now forbids look" in request.last
    request.call("deploy", what="prod")
    prompt = await bot.approval(thread)

    await save(bot, '[defaults.tools]\ndeploy = "forbid"\nchange = "gate"')
    await chat.react(prompt, "✅")
    (await model.next()).call("change", what="next")
    await bot.approval(thread, 2)
    assert not bot.probes.started


async def test_a_run_ends_when_its_requester_loses_access_and_a_newcomer_gets_in(bot, chat, model):
    await bot.start("")
    working, request = await bot.begin()
    waiting, asking = await bot.begin()
    asking.call("deploy", what="prod")
    await bot.approval(waiting)
    await save(bot, f'[channels.{chat.channel}]\nallowed_users = ["{chat.ids["mallory"]}"]')
    await request.closed()
    for thread in (working, waiting):
        await bot.post(thread, "may no longer use this bot")
    assert "my turn" in (await bot.begin("my turn", user="mallory"))[1].last


async def test_a_new_protection_reaches_the_next_command_of_a_working_run(bot, model):
    await bot.start("")
    thread, request = await bot.begin()
    request = await answered(model, request, "shell", command="touch a")
    await save(bot, '[defaults]\nprotect = ["a"]')
    request = await answered(model, request, "shell", command="echo x > a")
    assert "Read-only" in request.last
    await bot.card(thread, "This channel: protects a")


async def test_an_mcp_server_comes_and_goes_with_the_file(bot, model, monkeypatch):
    monkeypatch.setattr(mcp, "FIRST_WAIT", 60)
    await bot.start("")
    await save(bot, f"[mcp.ours]\ncommand = {json.dumps(OURS)}")
    _, request = await bot.begin()
    assert "ours__" in str(request.tools)
    await save(bot, "# nothing")
    assert "ours__" not in str((await answered(model, request, "look", what="again")).tools)
