"""The channel's MCP tools, as an external agent gets them."""

import pytest

from bot.acp.announcements import Announcements
from bot.core.events import CallFinished, CallPlanned
from tests.app.test_reloading import quick_looks, save  # noqa: F401 (a fixture)
from tests.fakes.mcp_remote import RemoteMcp

AWKWARD = "a \\n 'b' $(c) %s é\n" + "x" * 100_000


@pytest.fixture
async def remote():
    async with RemoteMcp() as server:
        yield server


def settings_for(remote):
    server = f'[mcp.wiki]\nurl = "{remote.url}"\ntrust_read_only_hints = true\n'
    return server + '[defaults.tools]\nwiki__enable = "forbid"'


async def request_with(model, text):
    """Passes over one that a turn makes before it is cancelled."""
    while text not in (request := await model.next()).last:
        pass
    return request


async def test_a_read_goes_at_once_and_a_write_is_approved_once_even_across_a_restart(bot, chat, model, remote):
    await bot.start(toml=settings_for(remote))
    thread, request = await bot.begin()
    request.calls(("wiki__lookup", {"text": AWKWARD}), text="Looking.")
    (await request_with(model, "lookup ran")).call("wiki__publish", text="the page")
    prompt = await bot.approval(thread)
    assert "wiki__publish" in prompt.text and "the page" in prompt.text
    assert remote.calls == [("lookup", {"text": AWKWARD})]

    await bot.start(toml=settings_for(remote))
    await chat.react(prompt, "✅")
    (await request_with(model, "> publish ran")).say("Published.")
    assert (await bot.post(thread, "Published")).text == "Published."
    assert remote.calls[1:] == [("publish", {"text": "the page"})]
    assert [event.tool for event in bot.events(CallPlanned)] == ["wiki__lookup", "wiki__publish"]


async def test_a_steer_waits_for_a_running_call_and_holds_the_next_and_a_stop_waits_for_none(bot, chat, model, remote):
    await bot.start(toml=settings_for(remote))
    thread, request = await bot.begin()
    remote.answers.clear()
    request.calls(("wiki__lookup", {"text": "first"}), ("wiki__lookup", {"text": "overtaken"}))
    await remote.was_called.wait()
    await chat.say(thread, "use staging")
    await bot.card(thread, "use staging (waiting)")
    remote.answers.set()
    request = await request_with(model, "use staging")

    remote.answers.clear()
    remote.was_called.clear()
    request.call("wiki__lookup", text="last")
    await remote.was_called.wait()
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")
    assert [arguments["text"] for _, arguments in remote.calls] == ["first", "last"]
    outcomes = [event.outcome for event in bot.events(CallFinished)]
    assert (outcomes[0], outcomes[-1]) == ("ok", "may have run")


async def test_a_call_that_has_the_id_of_an_earlier_mcp_call_still_meets_the_gate(bot, chat, model, remote):
    await bot.start(toml=settings_for(remote) + '\nshell = "gate"')
    thread, request = await bot.begin()
    request.calls(("wiki__lookup", {"id": "call_0"}), ("tool", {"id": "call_0", "command": "touch made"}))
    assert "touch made" in (await bot.approval(thread)).text
    assert len(remote.calls) == 1 and not (bot.workspace() / "made").exists()


async def test_a_server_that_is_taken_from_the_channel_gets_no_more_calls_of_a_live_turn(bot, model, remote):
    await bot.start(toml=settings_for(remote))
    _, request = await bot.begin()
    await save(bot, settings_for(remote) + "\n[defaults]\nmcp = []")
    request.call("wiki__lookup")
    assert "no tool named" in (await model.next()).last and not remote.calls


@pytest.mark.parametrize(
    ("updates", "are_offered"),
    [
        ([{"title": "steerbot_wiki__lookup", "kind": "other"}, {"title": ""}], [True, True]),
        ([{"title": "bash", "kind": "execute"}, {"title": "steerbot_wiki__lookup"}], [False, False]),
        ([{"title": "steerbot_wiki__lookup"}, {"kind": "execute"}, {}], [True, False, False]),
    ],
)
def test_a_command_does_not_pass_for_an_mcp_call_by_its_title(updates, are_offered):
    announcements = Announcements({"wiki__lookup"})
    assert [announcements.recognises({"toolCallId": "1", **update}) for update in updates] == are_offered
