"""Restarts, gaps in the connection, and posts that may or may not have gone through."""

import asyncio
import time

import pytest

from bot.chat.adapter import Refused
from bot.core.clock import SystemClock
from bot.core.events import CaughtUp, RunEnded
from bot.store.base import SqlJournal
from tests.contract import in_teams
from tests.fakes.disk import FailingDisk

pytestmark = in_teams


async def gated(bot):
    thread, request = await bot.begin()
    request.call("deploy", what="prod")
    return thread, await bot.approval(thread)


async def test_a_run_resumes_unasked_with_its_steers_and_follow_ups_and_reruns_nothing(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.calls(("change", {"what": "a"}), ("change", {"what": "b"}))
    await bot.running("a")
    await chat.say(thread, "a steer")
    await chat.say(thread, "!later a follow-up")
    await bot.start()
    request = await model.next()
    assert request.results[0].startswith("May have run") and "a steer" in request.last
    assert bot.probes.started == ["a"] and "change a" in (await bot.post(thread, "may have run")).text
    request.say("done")
    assert "a follow-up" in (await model.next()).last


async def test_a_question_and_an_approval_still_work_after_a_restart(bot, chat, model):
    thread, request = await bot.begin()
    request.call("decide", question="Where to?", options=["A", "B"])
    question = await bot.post(thread, "Where to?")
    await bot.start()
    await chat.click(question, question.buttons[1])
    (await model.next()).call("deploy", what="B")
    prompt = await bot.approval(thread)
    await bot.start()
    await chat.react(prompt, "✅")
    assert (await model.next()).results == ["alice answered: B", "did B"]
    assert len(bot.said(thread, "Where to?")) == len(bot.said(thread, "Approval needed")) == 1


async def test_an_approved_action_that_was_cut_short_is_never_run_again(bot, chat, model):
    bot.probes.hold("prod")
    _, prompt = await gated(bot)
    await chat.react(prompt, "✅")
    await bot.running("prod")
    await bot.start()
    assert (await model.next()).results[0].startswith("May have run") and bot.probes.started == ["prod"]


@pytest.mark.parametrize("reached_the_platform", [False, True])
async def test_a_stored_answer_appears_once_with_no_new_model_call(bot, chat, model, reached_the_platform):
    sending, send = asyncio.Event(), bot.adapter.send

    async def hang(thread, post, key):
        if reached_the_platform:
            await send(thread, post, key)
        sending.set()
        await asyncio.Event().wait()

    thread, request = await bot.begin()
    request.say("Done.")
    await bot.idle(thread)
    await chat.say(thread, "and again")
    request = await model.next()
    await bot.card(thread, "Working")
    bot.adapter.send = hang
    request.say("Done.")
    await sending.wait()
    await bot.start()
    await bot.idle(thread)
    assert len(bot.said(thread, "Done.")) == 2 and len(model.requests) == 2


@pytest.mark.parametrize("how", ["before", "after"])
async def test_a_send_that_fails_is_delivered_once(bot, chat, model, how):
    thread, request = await bot.begin()
    await bot.card(thread)
    chat.fail_next_send(how)
    request.say("the answer")
    await bot.idle(thread)
    assert len(bot.said(thread, "the answer")) == 1


async def test_a_thread_that_refuses_posts_fails_the_run(bot, chat, model):
    thread, request = await bot.begin()
    await bot.card(thread)
    chat.fail_next_send("forever")
    request.call("deploy", what="prod")
    await bot.idle(thread)
    assert [event.outcome for event in bot.events(RunEnded)] == ["failed"] and bot.probes.started == []


async def test_three_recoveries_without_progress_fail_the_run(bot, chat, model):
    thread, _ = await bot.begin()
    for _ in range(3):
        await bot.start()
        await model.next()
    await bot.start()
    await bot.post(thread, "no progress")
    await chat.say(thread, "once more")
    assert "once more" in (await model.next()).last


class Down:
    def __init__(self, bot):
        self.bot = bot

    async def __aenter__(self):
        await self.bot.stop()

    async def __aexit__(self, *_):
        await self.bot.start()


class Disconnected(Down):
    async def __aenter__(self):
        await self.bot.stage.drop()

    async def __aexit__(self, *_):
        await self.bot.stage.restore()


GAPS = pytest.mark.parametrize("gap", [Down, Disconnected])


@GAPS
async def test_an_approval_given_during_a_gap_runs(bot, chat, model, gap):
    _, prompt = await gated(bot)
    async with gap(bot):
        await chat.react(prompt, "✅")
    assert (await model.next()).results == ["did prod"]


@GAPS
async def test_an_approval_followed_by_wait_does_not_run(bot, chat, model, gap):
    thread, prompt = await gated(bot)
    async with gap(bot):
        await chat.react(prompt, "✅")
        await chat.say(thread, "wait")
    assert "[USER GUIDANCE]: wait" in (await model.next()).last and bot.probes.started == []


@GAPS
async def test_a_denial_during_a_gap_beats_an_approval(bot, chat, model, gap):
    _, prompt = await gated(bot)
    async with gap(bot):
        await chat.react(prompt, "✅")
        await chat.react(prompt, "❌", "bob")
    assert "bob denied it" in (await model.next()).results[0]


@GAPS
@pytest.mark.parametrize("way", ["word", "reaction"])
async def test_a_stop_during_a_gap_stops(bot, chat, model, gap, way):
    thread, prompt = await gated(bot)
    card = await bot.card(thread)
    async with gap(bot):
        await chat.react(prompt, "✅")
        await (chat.say(thread, "stop") if way == "word" else chat.react(card, "🛑"))
    await bot.post(thread, "Stopped by")
    assert bot.probes.started == []


@GAPS
async def test_a_mention_and_a_reply_during_a_gap_start_their_runs(bot, chat, model, gap):
    old, request = await bot.begin()
    request.say("done")
    await bot.idle(old)
    model.auto = lambda request: request.say(f"heard {request.last.rpartition(': ')[2]}")
    async with gap(bot):
        new = await chat.mention("the mention")
        await chat.say(old, "the reply")
    await bot.post(new.thread, "heard the mention")
    await bot.post(old, "heard the reply")


async def test_a_request_that_was_refused_does_not_run_once_its_author_is_allowed(bot, chat, model):
    await chat.mention("an old request", "mallory")
    await bot.until(lambda: chat.whispers("mallory"))
    await bot.stop()
    await chat.mention("a new request", "mallory")
    await bot.start(allowed_users="*")
    assert "a new request" in (await model.next()).last


async def test_if_catch_up_fails_the_approval_is_asked_again(bot, chat, model, monkeypatch):
    async def refuse(*_):
        raise Refused("No history here.")

    thread, _ = await gated(bot)
    monkeypatch.setattr(type(bot.adapter), "reread", refuse)
    await bot.start()
    await bot.post(thread, "I may have missed replies")
    await chat.react(await bot.approval(thread, 2), "✅")
    assert (await model.next()).results == ["did prod"] and bot.events(CaughtUp) == []


async def test_a_message_that_cannot_be_stored_gets_no_receipt_and_is_not_lost(bot, chat, model):
    thread, first = await bot.begin()
    await bot.card(thread, "thinking")
    disk = FailingDisk(bot, only="MessageReceived")
    steer = await chat.say(thread, "use staging", wait=False)
    await bot.until(lambda: disk.refused)
    await first.closed()
    assert "use staging" not in (await model.next()).text and steer.reactions == []
    disk.mend()
    await model.until(lambda: "use staging" in model.requests[-1].text)
    assert model.requests[-1].text.count("use staging") == 1


async def test_an_approval_does_not_pass_an_objection_that_could_not_be_stored(bot, chat, model):
    thread, prompt = await gated(bot)
    disk = FailingDisk(bot, only="MessageReceived")
    await chat.say(thread, "wait", wait=False)
    await bot.until(lambda: disk.refused)
    await bot.state(thread)
    disk.mend()
    await chat.react(prompt, "✅")
    assert "[USER GUIDANCE]: wait" in (await model.next()).last and bot.probes.started == []


async def test_a_mention_is_not_lost_in_a_gap_that_opens_before_the_first_mark_is_stored(bot, chat, model, monkeypatch):
    """A database server may take a while to answer at the start, when connections are being opened."""
    asked = asyncio.Event()
    mark = SqlJournal.mark

    async def first_is_slow(journal, name):
        if name.startswith("caught up") and not asked.is_set():
            asked.set()
            await asyncio.Future()
        return await mark(journal, name)

    await bot.stop()
    bot.configure(data_dir=bot.folder / "new")
    monkeypatch.setattr(SqlJournal, "mark", first_is_slow)
    await bot.start()
    await asked.wait()
    async with Disconnected(bot):
        await chat.mention("a task")
    assert "a task" in (await model.next()).last


async def test_a_mention_in_a_gap_is_found_though_the_hosts_clock_is_fast(bot, chat, model, monkeypatch):
    await bot.connection._catch_up._sweep
    monkeypatch.setattr(SystemClock, "now", lambda clock: time.time() + 90)
    await bot.stop()
    await bot.start()
    await bot.connection._catch_up._sweep
    await bot.stop()
    await chat.mention("a task")
    await bot.start()
    assert "a task" in (await model.next()).last
