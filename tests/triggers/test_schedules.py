"""Schedules, from the file and from chat."""

import asyncio

import pytest

from bot.app import reloading
from bot.core.events import RunEnded, RunStarted
from bot.core.spec import LoopJob
from tests.fakes.discord_world import HISTORY, VIEW
from tests.triggers.conftest import NEVER_SOON, come_due, opened, settled, table, top_level, triggers_of

BOTH = pytest.mark.on("slack", "discord")
PRIVATE_THREAD = 12
MORNING = {"task": "Check the backups.", "cron": "0 9 * * *", "timezone": "europe/berlin"}


@BOTH
async def test_a_firing_is_an_ordinary_run_in_a_thread_of_its_own_and_survives_a_restart(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON))
    await come_due(bot)
    assert "Check the jobs." in (await model.next()).last
    thread = await opened(bot)
    await bot.card(thread, button="Stop")
    await bot.start()
    await model.next()

    await chat.say(thread, "only the nightly ones", user="bob")
    request = await model.next()
    assert "[USER GUIDANCE]: only the nightly ones" in request.last
    request.call("deploy", what="retry")
    approval = await bot.approval(thread)
    await chat.react(approval, "✅", user="bob")
    assert not bot.probes.started
    await chat.react(approval, "✅")
    await model.next()
    await chat.click(await bot.card(thread, button="Stop"), "Stop")
    await bot.post(thread, "Stopped by alice")
    (opening,) = top_level(chat)
    assert "Check the jobs." in opening.text and len(opening.pings) == 1
    assert bot.probes.finished == ["retry"] and len(bot.events(RunStarted)) == 1


@BOTH
async def test_an_opening_whose_reply_was_lost_is_found_and_takes_a_stop(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON))
    chat.fail_next_send("after")
    await come_due(bot)
    await model.next()
    thread = await opened(bot)
    (opening,) = top_level(chat)
    await chat.react(opening, "🛑")
    await bot.post(thread, "Stopped by alice")


async def test_missed_times_become_one_late_firing_which_never_overlaps_the_next(bot, chat, model):
    await bot.start(table(chat, 'cron = "0 0 1 1 *"'))
    await come_due(bot, ago=3 * 365 * 86_400, wakes=False)
    await bot.start()
    first = await model.next()
    await opened(bot)
    assert "late" in top_level(chat)[0].text and "late" in first.last

    await come_due(bot)
    assert (await settled(bot)).live and len(bot.events(RunStarted)) == 1
    first.say("Done.")
    (await model.next()).say("Done again.")
    await bot.idle(await opened(bot, 2))
    assert not (await settled(bot)).live and len(bot.events(RunStarted)) == 2


@BOTH
async def test_a_quiet_check_shows_only_when_it_finds_something(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON, "quiet = true"))
    await come_due(bot)
    (await model.next()).call("look", what="jobs")
    (await model.next()).say("They all passed. <promise>NOTHING</promise>")
    await bot.until(lambda: bot.events(RunEnded))

    await come_due(bot)
    request = await model.next()
    assert not top_level(chat) and "They all passed" not in request.text
    request.say("The export failed.")
    await bot.post(await opened(bot), "The export failed.")
    assert len(top_level(chat)) == 1


async def test_three_failures_in_a_row_pause_it_and_tell_the_owner_who_can_resume_it(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON))
    for number, fails in enumerate([True, True, False, True, True, True], 1):
        await come_due(bot)
        request = await model.next()
        request.fail(401, "The key is revoked.") if fails else request.say("Fine.")
        await bot.idle(await opened(bot, number))
        assert bool((await settled(bot)).paused) == (number == 6)
    await opened(bot, 7)
    told = top_level(chat)[-1]
    assert "failed 3 times in a row" in told.text and told.pings
    await come_due(bot)
    assert not (await settled(bot)).live

    assert "Only its owner" in (await chat.click(told, "Resume", user="bob")).text
    assert "next" in (await chat.click(told, "Resume")).text
    assert len(bot.events(RunStarted)) == 6


async def test_a_channel_that_takes_no_post_fails_the_run(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON).replace(chat.channel, "C0GONE"))
    await come_due(bot)
    (ended,) = await bot.until(lambda: bot.events(RunEnded))
    assert ended.outcome == "failed" and "cannot post" in ended.text
    for thread in (await settled(bot)).live:
        await (await bot.host.engine.thread(thread)).wait_until_idle()
    assert (await settled(bot)).failures == 1


@BOTH
async def test_an_owner_who_is_allowed_by_a_group_fires_and_one_who_has_lost_access_does_not(bot, chat, model):
    both = table(chat, NEVER_SOON) + table(chat, NEVER_SOON, name="other", owner="bob")
    await bot.start(both, allowed_users=chat.ids["oncall"])
    await come_due(bot)
    await opened(bot)
    assert "may no longer use" in top_level(chat)[0].text and not bot.events(RunStarted)
    await come_due(bot, "other")
    assert "Check the jobs." in (await model.next()).last


@BOTH
async def test_a_schedule_from_chat_needs_approval_is_kept_and_has_buttons(bot, chat, model):
    thread, request = await bot.begin("check the backups every morning at 9")
    request.call("schedule", **MORNING)
    approval = await bot.approval(thread)
    assert approval.text.count("09:00 CE") == 3 and "Europe/Berlin" in approval.text and "backups." in approval.text
    assert "no schedule" in (await chat.slash("schedules")).text
    await chat.react(approval, "✅")
    (await model.next()).say("Scheduled.")
    await bot.idle(thread)

    await bot.start()
    await chat.say(thread, "!schedules")
    listing = await bot.post(thread, "Schedules and triggers here")
    assert listing.buttons == ["Pause 1", "Run now 1", "Delete 1"]
    assert "not allowed" in (await chat.click(listing, "Pause 1", user="mallory")).text
    assert "Only its owner" in (await chat.click(listing, "Delete 1", user="bob")).text
    assert "paused" in (await chat.click(listing, "Pause 1", user="bob")).text
    await bot.post(thread, "bob asked")
    await chat.click(listing, "Run now 1")
    assert "Check the backups." in (await model.next()).last
    await opened(bot)
    assert "running already" in (await chat.click(listing, "Run now 1")).text
    assert "Deleted" in (await chat.click(listing, "Delete 1")).text
    await bot.start()
    assert "no schedule" in (await chat.slash("schedules")).text


async def test_a_single_time_from_a_dm_fires_there_once_the_dm_is_idle_and_is_then_gone(bot, chat, model):
    thread = (await chat.dm("remind me")).thread
    (await model.next()).call("schedule", task="Say: renew it.", at="2020-01-01 09:00", timezone="UTC")
    request = await model.next()
    assert "has passed: it is now" in request.last
    request.call("schedule", task="Say: renew it.", at="2999-01-01 09:00", timezone="UTC")
    await chat.react(await bot.approval(thread), "✅")
    request = await model.next()
    (name,) = triggers_of(bot)._book.standings
    await come_due(bot, name)
    assert not (await settled(bot, name)).live
    request.say("I will.")
    request = await model.next()
    assert "Say: renew it." in request.last
    request.say("Renew it.")
    await bot.post(thread, "Renew it.")
    assert len(bot.events(RunStarted)) == 2


async def test_a_schedule_can_start_the_loop(bot, chat):
    await bot.start(table(chat, NEVER_SOON, task="loop = 7"))
    await come_due(bot)
    await bot.post(await opened(bot), "There is no .agent/PROMPT.md")
    assert [started.spec.job for started in bot.events(RunStarted)] == [LoopJob(limit=7)]


async def test_a_saved_file_adds_changes_and_removes_triggers(bot, chat, monkeypatch):
    monkeypatch.setattr(reloading, "LOOK_SECONDS", 0.01)
    monkeypatch.setattr(reloading, "SETTLE_SECONDS", 0)
    await bot.start(table(chat, NEVER_SOON) + table(chat, NEVER_SOON, name="old"))
    before = await settled(bot)
    applied = asyncio.Event()
    with bot.host.configuration.on_change(applied.set):
        bot.configure(table(chat, 'at = "2999-01-01 09:00"') + table(chat, NEVER_SOON, name="new"))
        await applied.wait()
    assert (await settled(bot)).due > before.due and await settled(bot, "new") and not await settled(bot, "old")


async def test_a_channels_own_list_decides_who_may_own_a_trigger_there(bot, chat):
    await bot.start(table(chat, NEVER_SOON) + f'[channels.{chat.channel}]\nallowed_users = ["{chat.ids["bob"]}"]')
    await come_due(bot)
    await opened(bot)
    assert "may no longer use" in top_level(chat)[0].text and not bot.events(RunStarted)


@pytest.mark.on("discord")
async def test_a_quiet_run_is_listed_and_can_be_stopped_though_it_has_no_thread(bot, chat, model):
    await bot.start(table(chat, NEVER_SOON, "quiet = true"))
    await come_due(bot)
    request = await model.next()
    assert "Check the jobs." in (await chat.slash("status all")).text
    await chat.click(await chat.slash("status", user="bob"), "Stop 1", user="bob")
    await request.closed()
    await bot.post(await opened(bot), "Stopped by bob")


async def in_a_private_thread(bot, chat, model):
    chat.fake.everyone = VIEW | HISTORY
    await bot.start()
    thread = (await chat.chatter("a thread")).thread
    chat.fake.channels[thread]["type"] = PRIVATE_THREAD
    await chat.fake.emit("THREAD_CREATE", chat.fake.channels[thread])
    await chat.say(thread, "watch the merger", mention=True)
    return thread, await model.next()


@pytest.mark.on("discord")
async def test_a_schedule_from_a_private_thread_runs_and_is_listed_only_there(bot, chat, model):
    thread, request = await in_a_private_thread(bot, chat, model)
    request.call("schedule", **MORNING)
    await chat.react(await bot.approval(thread), "✅")
    (await model.next()).say("Scheduled.")
    await bot.idle(thread)
    assert "no schedule" in (await chat.slash("schedules", user="bob")).text
    await chat.click(await chat.slash("schedules", thread), "Run now 1")
    (await model.next()).say("They are fine.")
    await bot.post(thread, "They are fine.")
    assert not top_level(chat)


@pytest.mark.on("discord")
async def test_a_private_threads_run_is_not_listed_in_its_channel(bot, chat, model):
    await in_a_private_thread(bot, chat, model)
    await bot.begin("an open job")
    for command in ("status", "status all"):
        listed = (await chat.slash(command, user="bob")).text
        assert "merger" not in listed and "an open job" in listed
