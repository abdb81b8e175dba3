"""Several people around one run."""

import pytest

from bot.chat.adapter import Adapter
from bot.core.events import RunStarted
from tests.contract import in_teams

pytestmark = in_teams


async def awaiting_approval(bot):
    thread, request = await bot.begin()
    request.call("deploy", what="prod")
    return thread, await bot.approval(thread)


async def called_into_a_thread(bot, chat):
    root = await chat.chatter("the deploy is stuck", "bob")
    await chat.say(root.thread, "look into it", mention=True)
    return root.thread, await bot.model.next()


async def test_a_colleagues_objection_beats_the_requesters_tick(bot, chat, model):
    thread, prompt = await awaiting_approval(bot)
    objection = await chat.say(thread, "wait, don't push", "bob")
    await chat.react(prompt, "✅")
    assert "[USER GUIDANCE]: wait, don't push\nFrom bob" in (await model.next()).last
    await bot.receipt(objection, "🧭")
    await bot.post(thread, "Withdrawn: bob steered the run")
    assert bot.probes.started == []


async def test_a_colleague_answers_with_a_number(bot, chat, model):
    thread, request = await bot.begin()
    request.call("decide", question="Which?", options=["Staging", "Production"])
    await bot.post(thread, "Which?")
    await chat.say(thread, "1", "bob")
    assert (await model.next()).results == ["bob answered: Staging"]


async def test_an_overheard_reply_gets_an_ear_and_its_author_one_private_hint(bot, chat, model):
    thread, request = await called_into_a_thread(bot, chat)
    for text in ("careful with prod", "really"):
        await bot.receipt(await chat.say(thread, text, "bob"), "👂")
    (hint,) = await bot.until(lambda: chat.whispers("bob"))
    assert "mention me" in hint and "❌" in hint and not bot.said(thread, "overheard")
    assert request.closed_at is None
    await chat.say(thread, "use staging", "bob", mention=True)
    await model.next()
    await chat.say(thread, "and be quick", "bob")
    assert "[USER GUIDANCE]: and be quick" in (await model.next()).last


async def test_where_nothing_can_be_said_privately_the_hint_is_posted(bot, chat, model, monkeypatch):
    monkeypatch.setattr(type(bot.adapter), "whisper", Adapter.whisper)
    thread, _ = await called_into_a_thread(bot, chat)
    await chat.say(thread, "careful with prod", "bob")
    assert (await bot.post(thread, "only overheard")).pings == [chat.ids["bob"]]


async def test_each_person_whose_tick_does_not_count_is_told_who_may_approve(bot, chat, model):
    _, prompt = await awaiting_approval(bot)
    for who in ("bob", "mallory"):
        await chat.react(prompt, "✅", who)
        (told,) = await bot.until(lambda who=who: chat.whispers(who))
        assert "did not approve" in told and "Only alice" in told
    assert bot.probes.started == []
    await chat.react(prompt, "✅")
    assert (await model.next()).results == ["did prod"]


@pytest.mark.on("slack", "discord", "terminal")
async def test_steer_now_takes_a_reply_past_the_cap_before_the_next_action(bot, chat, model):
    await bot.start(max_steers=0)
    thread, request = await bot.begin()
    await chat.say(thread, "do NOT delete the tests")
    notice = await bot.post(thread, "wait as follow-ups")
    assert request.closed_at is None
    await chat.click(notice, "Steer now")
    await request.closed()
    assert "[USER GUIDANCE]: do NOT delete the tests" in (await model.next()).last


@pytest.mark.parametrize("waits", [True, False], ids=["for approval", "for the model"])
async def test_after_a_restart_the_run_and_follow_up_of_someone_who_was_removed_end_visibly(bot, chat, model, waits):
    thread, _ = await (awaiting_approval(bot) if waits else bot.begin())
    await chat.say(thread, "!later and then wipe it")
    if waits:
        await bot.approval(thread, 2)
    await bot.start(allowed_users=chat.ids["bob"])
    await bot.post(thread, "Failed: alice, who started this run, may no longer use this bot")
    assert "and then wipe it" in (await bot.post(thread, "Dropped")).text
    await bot.idle(thread)
    assert len(model.requests) == 1 and len(bot.events(RunStarted)) == 1


async def test_a_follow_up_does_not_start_for_someone_who_has_left_the_allowed_group(bot, chat, model, monkeypatch):
    await bot.start(allowed_users=f"{chat.ids['alice']},{chat.ids['oncall']}")
    thread, request = await bot.begin()
    await chat.say(thread, "!later wipe it", "bob")

    async def in_no_group(person, thread):
        return type(person)(person.id, person.name)

    monkeypatch.setattr(bot.adapter, "current", in_no_group)
    request.say("done")
    await bot.post(thread, "Failed: bob, who started this run, may no longer use this bot")
    assert len(model.requests) == 1


async def test_a_message_that_is_edited_into_a_note_is_remembered_without_its_secret(bot, chat, model):
    bot.env["DEPLOY_TOKEN"] = "dpl-0123456789"
    await bot.start()
    thread, request = await bot.begin()
    await chat.edit(await chat.say(thread, "!later deploy"), "!remember use dpl-0123456789")
    await bot.post(thread, "Remembered")
    request.say(f"It is dpl-0123456789, or {model.key}")
    await bot.idle(thread)
    assert "alice: use [secret]" in (await bot.begin())[1].system
    stored = await bot.all_that_is_stored()
    assert b"use [secret]" in stored and b"dpl-0123" not in stored and model.key.encode() not in stored


async def test_mending_a_finished_tasks_typo_starts_nothing_and_its_author_is_told(bot, chat, model):
    task = await chat.mention("fix teh login")
    (await model.next()).say("done")
    await bot.idle(task.thread)
    await chat.edit(task, "fix the login")
    (told,) = await bot.until(lambda: chat.whispers("alice"))
    assert "send it as a new message" in told and len(model.requests) == 1


@pytest.mark.parametrize("word", ["Stopp!", "やめて"])
async def test_a_stop_in_another_language_kills_the_command(bot, chat, model, word):
    bot.probes.hold("a")
    thread, request = await bot.begin()
    request.call("change", what="a")
    await bot.running("a")
    await chat.say(thread, word, "bob")
    await bot.post(thread, "Stopped by bob")
    assert bot.probes.killed == ["a"]


async def test_an_approver_who_may_not_steer_is_told_how_to_deny(bot, chat, model):
    await bot.start(approvers=chat.ids["mallory"])
    thread, prompt = await awaiting_approval(bot)
    await chat.say(thread, "wait, don't push", "mallory")
    (told,) = await bot.until(lambda: chat.whispers("mallory"))
    assert "changes nothing" in told and "❌" in told
    await chat.react(prompt, "❌", "mallory")
    assert "don't push" not in (await model.next()).text


@pytest.mark.on("slack")
async def test_someone_who_is_now_allowed_through_a_group_keeps_their_run(bot, chat, model):
    thread, _ = await bot.begin(user="bob")
    await chat.say(thread, "!later and tag it", "bob")
    chat.fake.groups["S0NEW"] = [chat.ids["bob"]]
    await bot.start(allowed_users="S0NEW")
    (await model.next()).say("done")
    assert "and tag it" in (await model.next()).last and not bot.said(thread, "no longer")
