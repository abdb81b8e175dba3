"""An external agent does not ask before each call, and a team's controls hold all the same."""

from bot.core.events import CallFinished
from tests.acp.conftest import alive
from tests.workspace.conftest import until


async def test_a_protection_ends_the_agent_in_mid_call_and_a_pause_leaves_none_running(bot, chat, model):
    await bot.start()
    thread, request = await bot.begin()
    request.call("tool", command="echo kept > a; touch started; sleep 1000", asks=False)
    await bot.file_appears("started")
    await chat.say(thread, "!protect a")
    request = await model.next()
    assert "I have protected" in request.last and bot.events(CallFinished)[0].outcome == "killed"
    request.call("tool", command="echo x > a; rm a", asks=False)
    request = await model.next()
    assert (bot.workspace() / "a").read_text() == "kept\n"

    await chat.say(thread, "!pause")
    await request.closed()
    await until(lambda: not alive(str(bot.folder / "programs/fake-agent")))
    await chat.say(thread, "!resume")
    (await model.next()).say("carried on")
    await bot.post(thread, "carried on")
