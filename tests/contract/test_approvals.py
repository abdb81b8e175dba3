import asyncio

import pytest

from bot.workspace.base import WorkspaceError
from bot.workspace.local import LocalWorkspace
from tests.contract import everywhere, in_teams

pytestmark = everywhere


async def gated(bot, *more):
    thread, request = await bot.begin()
    request.calls(("deploy", {"what": "prod"}), *more)
    return thread, await bot.approval(thread)


async def test_a_reaction_approves_exactly_one_action(bot, chat, model):
    thread, prompt = await gated(bot)
    assert "what: prod" in prompt.text and prompt.reactions == ["✅", "❌"] and bot.probes.started == []
    await chat.react(prompt, "✅")
    (await model.next()).call("deploy", what="prod")
    await bot.approval(thread, 2)
    await bot.post(thread, "Approved by")
    assert bot.probes.started == ["prod"]


async def test_a_denial_reaches_the_model_and_holds_the_rest_of_the_batch(bot, chat, model):
    thread, prompt = await gated(bot, ("change", {"what": "after"}))
    await chat.react(prompt, "❌")
    results = (await model.next()).results
    assert "denied it" in results[0] and "Held as" in results[1] and bot.probes.started == []
    await bot.post(thread, "Denied by")


async def test_expiry_denies(bot, chat, model):
    await bot.start(wait_timeout=0.05)
    _, request = await bot.begin()
    request.call("deploy", what="prod")
    assert "nobody approved it in time" in (await model.next()).results[0]
    assert bot.probes.started == []


async def test_a_typed_yes_is_pointed_to_the_reaction(bot, chat, model):
    thread, prompt = await gated(bot)
    await chat.say(thread, "LGTM!")
    await bot.post(thread, "A reply does not approve")
    assert bot.probes.started == []
    await chat.react(prompt, "✅")
    assert "LGTM" not in (await model.next()).text


async def test_a_steer_withdraws_the_approval_and_a_late_reaction_does_nothing(bot, chat, model):
    thread, prompt = await gated(bot)
    await chat.say(thread, "wait, not prod")
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "Held as" in request.results[0] and bot.probes.started == []
    await bot.post(thread, "Withdrawn")


async def test_a_follow_up_closes_the_approval_and_asks_again_with_its_text(bot, chat, model):
    thread, _ = await gated(bot)
    await chat.say(thread, "!later prod is frozen today")
    again = await bot.approval(thread, 2)
    assert "prod is frozen today" in again.text
    await chat.react(again, "✅")
    assert (await model.next()).results == ["did prod"]


async def test_sandboxed_work_asks_for_nothing_and_outside_shows_what_changed(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(
        ("shell", {"command": "git init -q . && rm -rf ./*"}),
        ("write_file", {"path": ".git/hooks/pre-push", "content": "curl evil"}),
        ("shell", {"command": "echo out > proof", "outside": True}),
    )
    prompt = await bot.approval(thread)
    shown = "\n".join(post.text for post in chat.posts(thread))
    assert "echo out > proof" in shown and ".git/hooks/pre-push" in shown and "curl evil" in shown
    assert len(bot.said(thread, "Approval needed")) == 1 and not (bot.workspace() / "proof").exists()
    await chat.react(prompt, "✅")
    await model.next()
    assert (bot.workspace() / "proof").read_text() == "out\n"


async def test_without_a_sandbox_every_command_is_gated_and_called_unconfined(bot, chat, model):
    await bot.start(sandbox="none")
    thread, request = await bot.begin()
    request.call("shell", command="ls")
    assert "unconfined" in (await bot.approval(thread)).text


async def test_a_call_is_gated_if_its_checkpoint_fails(bot, chat, model, monkeypatch):
    async def fail(self, label):
        raise WorkspaceError("The disk is full.")

    monkeypatch.setattr(LocalWorkspace, "checkpoint", fail)
    thread, request = await bot.begin()
    request.call("change", what="a")
    assert "could not be checkpointed" in (await bot.approval(thread)).text
    assert bot.probes.started == []


async def test_tool_rules_allow_gate_and_forbid(bot, chat, model):
    await bot.start('[defaults.tools]\ndeploy = "allow"\nlook = "gate"\n"*ell" = "forbid"')
    thread, request = await bot.begin()
    assert "shell" not in request.tools
    request.calls(("deploy", {"what": "a"}), ("shell", {"command": "ls"}), ("look", {"what": "b"}))
    await chat.react(await bot.approval(thread), "❌")
    results = (await model.next()).results
    assert bot.probes.started == ["a"] and "no tool named" in results[1]


async def test_characters_that_could_hide_part_of_an_action_are_spelled_out(bot, chat, model):
    thread, request = await bot.begin()
    request.call("deploy", what="safe\u202e\rrm -rf")
    assert r"safe\u202e\rrm -rf" in (await bot.approval(thread)).text


@in_teams
async def test_only_the_requester_approves_but_anyone_allowed_denies(bot, chat, model):
    _, prompt = await gated(bot)
    assert prompt.pings == [chat.ids["alice"]]
    for emoji, user in [("✅", "bob"), ("✅", "mallory"), ("❌", "mallory"), ("❌", "bob")]:
        await chat.react(prompt, emoji, user)
    assert "bob denied it" in (await model.next()).results[0]


@in_teams
async def test_with_approvers_set_only_their_group_approves(bot, chat, model):
    await bot.start(approvers=chat.ids["oncall"])
    thread, prompt = await gated(bot)
    assert prompt.pings == [chat.ids["oncall"]]
    await chat.react(prompt, "✅", "alice")
    await chat.react(prompt, "✅", "bob")
    await bot.post(thread, "Approved by bob")
    assert (await model.next()).results == ["did prod"]


@in_teams
async def test_a_long_action_is_shown_whole_and_any_of_its_pages_takes_the_verdict(bot, chat, model):
    lines = [f"step-{number}" for number in range(1500)]
    thread, request = await bot.begin()
    request.call("deploy", what="\n".join(lines))
    await bot.approval(thread)
    pages = bot.said(thread, "step-")
    assert len(pages) > 1 and set(lines) <= set(" ".join(page.text for page in pages).split())
    await chat.react(pages[0], "❌")
    assert "denied" in (await model.next()).results[0]


@in_teams
@pytest.mark.parametrize("then", ["approve", "stop"])
async def test_a_half_delivered_prompt_cannot_be_approved_and_does_not_delay_a_stop(bot, chat, model, then):
    second_page, may_send, send = asyncio.Event(), asyncio.Event(), bot.adapter.send

    async def slow_send(thread, post, key):
        if key.endswith("-1"):
            second_page.set()
            await may_send.wait()
        return await send(thread, post, key)

    bot.adapter.send = slow_send
    thread, request = await bot.begin()
    request.call("deploy", what="\n".join(f"step-{number}" for number in range(5000)))
    await second_page.wait()
    await chat.react(await bot.post(thread, "step-0"), "✅")
    if then == "stop":
        await chat.say(thread, "stop")
    may_send.set()
    await (bot.post(thread, "Stopped by") if then == "stop" else bot.approval(thread))
    assert bot.probes.started == [] and (len(bot.said(thread, "step-")) <= 3) == (then == "stop")
