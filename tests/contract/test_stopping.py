import psutil
import pytest

from bot.core.events import RunStarted
from tests.contract import everywhere, in_teams

pytestmark = everywhere


async def by_word(bot, thread):
    await bot.stage.say(thread, "Please stop!")


async def by_slash(bot, thread):
    await bot.stage.slash("stop", thread)


async def by_button(bot, thread):
    await bot.stage.click(await bot.card(thread, button="Stop"), "Stop")


async def by_reaction(bot, thread):
    await bot.stage.react(await bot.card(thread), "🛑", "bob")


async def mid_model_call(bot, thread, request):
    return request.closed


async def mid_tool(bot, thread, request):
    marker = f"sleep 1000.{abs(hash(bot.folder))}"
    request.calls(("shell", {"command": f"setsid {marker} & touch started; {marker}"}), ("change", {"what": "next"}))
    await bot.file_appears("started")

    async def check():
        assert not [p for p in psutil.process_iter(["cmdline"]) if marker in " ".join(p.info["cmdline"] or ())]
        report = bot.said(thread, "Stopped by")[0].text
        assert "Killed:\n• shell" in report and "Never started:\n• change next" in report

    return check


async def mid_question(bot, thread, request):
    request.call("decide", question="Where to?", options=["A", "B"])
    await bot.post(thread, "Where to?")
    return lambda: bot.post(thread, "Withdrawn: the run was stopped")


async def mid_approval(bot, thread, request):
    request.call("deploy", what="prod")
    prompt = await bot.approval(thread)
    return lambda: bot.stage.react(prompt, "✅")


MOMENTS = pytest.mark.parametrize("moment", [mid_model_call, mid_tool, mid_question, mid_approval])


async def stops(bot, moment, way):
    thread, request = await bot.begin()
    await bot.card(thread)
    check = await moment(bot, thread, request)
    await way(bot, thread)
    await bot.post(thread, "Stopped by")
    await check()
    assert (await bot.card(thread, "Stopped ·")).buttons in ([], ["Details"])  # a terminal has only the command
    await bot.stage.say(thread, "try again")
    assert "try again" in (await bot.model.next()).last and bot.probes.started == []


@MOMENTS
@pytest.mark.parametrize("way", [by_word, by_slash, by_button])
async def test_a_stop_ends_the_run_at_any_moment_and_the_next_message_works(bot, moment, way):
    await stops(bot, moment, way)


@in_teams
@MOMENTS
async def test_anyone_allowed_can_stop_with_a_reaction(bot, moment):
    await stops(bot, moment, by_reaction)


async def test_a_stop_parks_unread_messages_until_someone_runs_them(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "!later the other thing")
    await chat.say(thread, "cancel")
    parked = await bot.post(thread, "1 message parked")
    assert "the other thing" in parked.text and len(bot.events(RunStarted)) == 1
    await chat.click(parked, "Run")
    assert "the other thing" in (await model.next()).last


async def test_discarded_messages_never_reach_the_model(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "!fyi the other thing")
    await chat.say(thread, "!STOP")
    await chat.click(await bot.post(thread, "parked"), "Discard")
    await bot.post(thread, "discarded 1 parked message")
    await chat.say(thread, "something new")
    assert "the other thing" not in (await model.next()).text


async def test_a_run_that_waits_for_a_slot_can_be_stopped(bot, chat, model):
    await bot.start(max_runs=1)
    await bot.begin()
    task = await chat.mention("second job")
    await chat.say(task.thread, "stop")
    assert "second job" in (await bot.post(task.thread, "parked")).text


@in_teams
async def test_an_old_stop_does_not_touch_a_later_run(bot, chat, model):
    thread, _ = await bot.begin()
    old_card = await bot.card(thread, button="Stop")
    stop = await chat.say(thread, "stop")
    await bot.idle(thread)
    await chat.say(thread, "again")
    request = await model.next()
    await chat.redeliver(stop)
    assert "no longer applies" in (await chat.click(old_card, "Stop")).text
    request.say("finished")
    await bot.post(thread, "finished")


@in_teams
async def test_stop_outside_a_thread_stops_the_callers_run_or_lists_the_others(bot, chat, model):
    thread, request = await bot.begin("alice's job")
    listing = await chat.slash("stop", user="bob")
    assert "alice's job" in listing.text and request.closed_at is None
    await chat.click(listing, "Stop 1", "bob")
    await bot.post(thread, "Stopped by bob")
    own, _ = await bot.begin("another")
    await chat.slash("stop")
    await bot.post(own, "Stopped by alice")


@in_teams
async def test_someone_not_allowed_cannot_stop(bot, chat, model):
    thread, request = await bot.begin()
    card = await bot.card(thread, button="Stop")
    await chat.say(thread, "stop", "mallory")
    await chat.react(card, "🛑", "mallory")
    await chat.click(card, "Stop", "mallory")
    await chat.slash("stop", thread, "mallory")
    request.say("finished")
    await bot.post(thread, "finished")


@in_teams
async def test_a_mention_that_says_stop_at_the_top_level_stops_the_callers_run(bot, chat, model):
    thread, _ = await bot.begin()
    await bot.post((await chat.mention("stop")).thread, "Stopping your run")
    await bot.post(thread, "Stopped by alice")


@in_teams
async def test_an_old_discard_button_leaves_messages_that_it_did_not_list(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "!later first")
    await chat.say(thread, "stop")
    old = await bot.post(thread, "parked")
    await chat.click(old, "Run")
    await model.next()
    await chat.say(thread, "!later second", "bob")
    await chat.say(thread, "stop")
    await bot.post(thread, "parked", 2)
    assert "no longer applies" in (await chat.click(old, "Discard")).text
