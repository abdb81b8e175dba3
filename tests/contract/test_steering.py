import asyncio
import re

import pytest

from bot.core.events import CallFinished, RunStarted
from tests.contract import everywhere, in_teams

pytestmark = everywhere


def held_ids(request):
    return re.findall(r"Held as (c\d+)", "\n".join(request.results))


async def test_a_mention_gets_one_run_and_one_answer(bot, chat, model):
    thread, request = await bot.begin("what is 6 times 7?")
    assert "what is 6 times 7?" in request.last
    request.say("It is 42.")
    await bot.idle(thread)
    assert len(bot.said(thread, "It is 42.")) == 1
    assert len(model.requests) == 1


async def test_a_steer_before_the_first_model_call_is_in_it(bot, chat, model):
    await bot.start(max_runs=1)
    _, first = await bot.begin("hog the only slot")
    task = await chat.mention("write the report")
    await bot.card(task.thread, "waiting for one of the other runs")
    await chat.say(task.thread, "in French")
    first.say("done")
    request = await model.next()
    assert request.last.index("write the report") < request.last.index("[USER GUIDANCE]: in French")


async def test_a_steer_during_a_model_call_drops_it_and_reissues_it(bot, chat, model):
    thread, first = await bot.begin()
    steer = await chat.say(thread, "use staging")
    await first.closed()
    second = await model.next()
    assert "[USER GUIDANCE]: use staging" in second.last and "carry on with the task" in second.last
    assert second.system == first.system
    await bot.receipt(steer, "🧭")
    await bot.card(thread, "steers 1/5")


async def test_a_steer_during_a_retry_ends_the_back_off(bot, chat, model):
    bot.backoff = 50
    await bot.start()
    thread, first = await bot.begin()
    first.fail(503)
    await bot.card(thread, "Attempt 2")
    await chat.say(thread, "use staging")
    assert "use staging" in (await model.next()).last


async def test_a_steer_mid_batch_lets_the_running_call_finish_and_holds_the_rest(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.calls(*(("change", {"what": what}) for what in "abcd"))
    await bot.running("a")
    steer = await chat.say(thread, "only a")
    await bot.receipt(steer, "👀")
    await bot.card(thread, "▸ change a")
    bot.probes.let_finish("a")
    second = await model.next()
    assert bot.probes.started == bot.probes.finished == ["a"]
    assert second.results[0] == "did a" and len(held_ids(second)) == 3
    assert second.messages[-1]["role"] == "user" and "only a" in second.last
    assert not any("only a" in result for result in second.results)
    await bot.card(thread, "change d (held)")


async def test_a_held_call_is_released_once_without_being_written_again(bot, chat, model):
    bot.probes.hold("a")
    essay = "word " * 20_000
    thread, first = await bot.begin()
    first.calls(("look", {"what": "a"}), ("write_file", {"path": "essay.txt", "content": essay}))
    await bot.running("a")
    await chat.say(thread, "also add a title later")
    bot.probes.let_finish("a")
    second = await model.next()
    assert not (bot.workspace() / "essay.txt").exists()
    second.call("release", ids=held_ids(second))
    third = await model.next()
    assert (bot.workspace() / "essay.txt").read_text() == essay
    third.call("release", ids=held_ids(second))
    assert "released already" in (await model.next()).results[-1]


async def test_a_held_id_is_no_good_in_a_later_run(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.calls(("look", {"what": "a"}), ("change", {"what": "b"}))
    await bot.running("a")
    await chat.say(thread, "wait")
    bot.probes.let_finish("a")
    (second := await model.next()).say("fine")
    await bot.idle(thread)
    await chat.say(thread, "next job")
    (await model.next()).call("release", ids=held_ids(second))
    assert "Nothing was released" in (await model.next()).results[-1]
    assert bot.probes.started == ["a"]


async def test_a_reply_during_the_final_post_starts_a_run_with_the_history(bot, chat, model):
    posting, may_post, send = asyncio.Event(), asyncio.Event(), bot.adapter.send

    async def slow_send(thread, post, key):
        if post.kind == "answer":
            posting.set()
            await may_post.wait()
        return await send(thread, post, key)

    bot.adapter.send = slow_send
    thread, first = await bot.begin()
    first.say("first answer")
    await posting.wait()
    await chat.say(thread, "one more thing")
    second = await model.next()
    assert "first answer" in second.text and "one more thing" in second.last
    second.say("second answer")
    may_post.set()
    await bot.idle(thread)
    assert [post.text for post in bot.said(thread, " answer")] == ["first answer", "second answer"]


@pytest.mark.parametrize("text", ["Stop searching, you have enough", "Stop. Only touch src/auth"])
async def test_a_sentence_that_begins_with_stop_is_a_steer(bot, chat, model, text):
    thread, _ = await bot.begin()
    await chat.say(thread, text)
    assert f"[USER GUIDANCE]: {text}" in (await model.next()).last


async def test_fyi_waits_for_the_next_model_call_and_holds_only_gated_calls(bot, chat, model):
    thread, first = await bot.begin()
    await chat.say(thread, "!fyi the db is slow")
    first.calls(("change", {"what": "a"}), ("deploy", {"what": "b"}))
    second = await model.next()
    assert first.closed_at is None
    assert bot.probes.finished == ["a"] and len(held_ids(second)) == 1
    assert "[USER GUIDANCE]: the db is slow" in second.last


async def test_fyi_during_the_last_model_call_is_read_and_no_answer_is_lost(bot, chat, model):
    thread, first = await bot.begin()
    await chat.say(thread, "/FYI mention the date")
    first.say("the report")
    (second := await model.next()).say("the date")
    await bot.idle(thread)
    assert "mention the date" in second.last and len(bot.events(RunStarted)) == 1
    assert bot.said(thread, "the report") and bot.said(thread, "the date")


async def test_urgent_asks_the_model_to_acknowledge(bot, chat, model):
    thread, _ = await bot.begin()
    await chat.say(thread, "!urgent wrong branch")
    last = (await model.next()).last
    assert "[URGENT USER GUIDANCE]: wrong branch" in last and "Acknowledge" in last


async def test_now_kills_the_running_tool(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.calls(("change", {"what": "a"}), ("change", {"what": "b"}))
    await bot.running("a")
    await chat.say(thread, "!now look at the outage")
    second = await model.next()
    assert bot.probes.started == bot.probes.killed == ["a"]
    assert second.results[0].startswith("Killed")
    assert "[INTERRUPT USER GUIDANCE]: look at the outage" in second.last and "Drop your current work" in second.last


async def test_now_lets_an_approved_action_finish(bot, chat, model):
    bot.probes.hold("prod")
    thread, first = await bot.begin()
    first.call("deploy", what="prod")
    await chat.react(await bot.approval(thread), "✅")
    await bot.running("prod")
    await chat.say(thread, "!now something else")
    bot.probes.let_finish("prod")
    assert (await model.next()).results == ["did prod"]


async def test_interrupt_now_kills_the_tool_that_keeps_a_steer_waiting(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.call("change", what="a")
    assert "Interrupt now" not in (await bot.card(thread, "▸ change a")).buttons
    await chat.say(thread, "not that")
    await chat.click(await bot.card(thread, button="Interrupt now"), "Interrupt now")
    assert "not that" in (await model.next()).last
    assert [event.outcome for event in bot.events(CallFinished)] == ["killed"]


async def test_past_the_cap_replies_are_follow_ups_and_the_thread_is_told_once(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.call("look", what="a")
    await bot.running("a")
    replies = [await chat.say(thread, f"reply {number}") for number in range(1, 8)]
    await bot.receipt(replies[5], "⏭️")
    card = await bot.card(thread, "steers 5/5 · 2 follow-ups waiting")
    assert "!restart" in card.text
    bot.probes.let_finish("a")
    second = await model.next()
    assert re.findall(r"reply \d", second.last) == [f"reply {number}" for number in range(1, 6)]
    second.say("done")
    third = await model.next()
    assert re.findall(r"reply \d", third.last) == ["reply 6", "reply 7"] and "GUIDANCE" not in third.last
    await chat.say(thread, "a fresh cap")
    assert "[USER GUIDANCE]: a fresh cap" in (await model.next()).last
    (told,) = bot.said(thread, "wait as follow-ups")
    assert "!restart" in told.text and "stop" in told.text


async def test_queue_mode_makes_a_reply_a_follow_up(bot, chat, model):
    await bot.start(busy_mode="queue")
    thread, first = await bot.begin()
    await bot.receipt(await chat.say(thread, "then this"), "⏭️")
    first.say("done")
    assert "then this" in (await model.next()).last and first.closed_at is None


async def test_interrupt_mode_starts_a_new_run_with_the_history_and_all_that_is_unread(bot, chat, model):
    thread, first = await bot.begin("the old job")
    await chat.say(thread, "!later afterwards")
    await chat.say(thread, "!mode interrupt")
    await chat.say(thread, "the new job")
    await first.closed()
    second = await model.next()
    assert all(text in second.text for text in ("the old job", "afterwards", "the new job"))
    assert len(bot.events(RunStarted)) == 2 and "!mode" not in second.text


async def test_past_fifty_waiting_messages_the_thread_declines_visibly(bot, chat, model):
    thread, first = await bot.begin()
    for number in range(51):
        await chat.say(thread, f"!later job-{number}-end")
    assert "job-50-end" in (await bot.post(thread, "Not taken")).text
    first.say("done")
    assert len(re.findall(r"job-\d+-end", (await model.next()).last)) == 50


@in_teams
async def test_follow_ups_run_in_order_and_consecutive_ones_by_one_author_together(bot, chat, model):
    thread, request = await bot.begin()
    for user, text in [("alice", "a1"), ("alice", "a2"), ("bob", "b1"), ("alice", "a3")]:
        await chat.say(thread, f"!later item-{text}", user)
    runs = []
    for _ in range(3):
        request.say("done")
        request = await model.next()
        runs.append(re.findall(r"item-(\w+)", request.last))
    assert runs == [["a1", "a2"], ["b1"], ["a3"]]


@in_teams
async def test_steers_are_one_message_in_the_order_sent_each_with_its_author(bot, chat, model):
    bot.probes.hold("a")
    thread, first = await bot.begin()
    first.call("look", what="a")
    await bot.running("a")
    await chat.say(thread, "first")
    await chat.say(thread, "!urgent second", "bob", mention=True)
    bot.probes.let_finish("a")
    assert re.search(r"first\nFrom alice.*second\nFrom bob", (await model.next()).last, re.DOTALL)


async def test_the_card_shows_the_running_call_of_a_long_batch(bot, chat, model):
    bot.probes.hold("part 1")
    thread, first = await bot.begin()
    first.calls(*(("change", {"what": f"part {number}"}) for number in range(12)))
    assert "… 9 more waiting" in (await bot.card(thread, "▸ change part 1")).text
