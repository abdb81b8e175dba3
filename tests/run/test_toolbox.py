"""A model can write a secret by chance. It is not stored, and the call is not quietly changed either."""

import pytest

URL = "postgres://postgres:postgres@localhost/test"


@pytest.fixture(autouse=True)
async def default_password(bot):
    bot.env["DATABASE_URL"] = "postgres://postgres:postgres@localhost/app"
    await bot.start()


async def test_such_a_call_runs_as_written_even_when_it_is_held_and_released(bot, chat, model):
    bot.probes.hold("a")
    thread, request = await bot.begin()
    request.calls(("look", {"what": "a"}), ("write_file", {"path": "settings", "content": URL}))
    await bot.running("a")
    await chat.say(thread, "carry on")
    bot.probes.let_finish("a")
    (await model.next()).call("release", ids=["c2"])
    await model.next()
    assert (bot.workspace() / "settings").read_text() == URL
    assert "postgres:postgres@" not in repr(bot.records)


async def test_after_a_restart_it_is_not_run_with_the_mask_in_its_place(bot, chat, model):
    thread, request = await bot.begin()
    request.call("deploy", what=URL)
    prompt = await bot.approval(thread)
    await bot.start()
    await chat.react(prompt, "✅")
    assert "Write the call again" in (await model.next()).last and bot.probes.started == []
