"""Provider trouble, valid histories, compaction and limits, through real LiteLLM."""

import re

import pytest

from bot.core.events import Compacted

EVERY_WIRE = pytest.mark.parametrize("wire", ["openai", "anthropic", "gemini", "responses"])


@EVERY_WIRE
async def test_the_history_stays_valid_after_a_steer_hold_denial_stop_and_crash(bot, chat, model):
    """The fake provider rejects unpaired calls and lost thinking, and `next` fails if it has."""
    for what in "aeg":
        bot.probes.hold(what)
    thread, _ = await bot.begin()
    await chat.say(thread, "a cut")
    (await model.next()).calls(("look", {"what": "a"}), ("change", {"what": "b"}))
    await bot.running("a")
    await chat.say(thread, "a hold")
    bot.probes.let_finish("a")
    (await model.next()).calls(("deploy", {"what": "c"}), ("look", {"what": "d"}))
    await chat.react(await bot.approval(thread), "❌")
    (await model.next()).calls(("look", {"what": "e"}), ("change", {"what": "f"}))
    await bot.running("e")
    await chat.say(thread, "stop")
    await bot.idle(thread)
    await chat.say(thread, "go on")
    (await model.next()).calls(("look", {"what": "g"}), ("change", {"what": "h"}))
    await bot.running("g")
    await bot.start()
    last = await model.next()
    outcomes = ["did a", "Held", "denied", "Held", "Killed", "stopped first", "May have run", "did h"]
    assert all(outcome in result for outcome, result in zip(outcomes, last.results, strict=True))
    assert model.rebound == 0


@pytest.mark.parametrize(
    "trouble",
    [lambda r: r.fail(429), lambda r: r.fail(500), lambda r: r.drop(), lambda r: r.say(""), lambda r: r.refuse()],
    ids=["429", "500", "dropped", "empty", "refusal"],
)
async def test_lasting_provider_trouble_ends_the_run_clearly_and_the_next_message_works(bot, chat, model, trouble):
    model.auto = trouble
    task = await chat.mention("do it")
    assert "Failed: The model" in (await bot.post(task.thread, "Failed")).text and len(model.requests) <= 5
    model.auto = lambda request: request.say("back again")
    await chat.say(task.thread, "retry")
    await bot.post(task.thread, "back again")


async def test_a_stop_ends_a_back_off(bot, chat, model):
    bot.backoff = 50
    await bot.start()
    thread, request = await bot.begin()
    request.fail(503)
    await bot.card(thread, "Attempt 2")
    await chat.say(thread, "stop")
    await bot.post(thread, "Stopped by")


async def test_broken_arguments_and_unknown_tools_get_results_that_say_so(bot, chat, model):
    _, request = await bot.begin()
    request.calls(("look", '{"what": '), ("look", "[1]"), ("teleport", {}), ("read_file", {"paht": "x"}), ("look", {}))
    expected = ["not valid JSON", "JSON object", "no tool named 'teleport'", "paht", "crashed"]
    assert all(text in result for text, result in zip(expected, (await model.next()).results, strict=True))


async def test_a_reply_that_was_cut_off_runs_no_call_and_is_called_cut_off(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(("change", {"what": "half"}), cut_off=True)
    (second := await model.next()).say("The first half of", cut_off=True)
    await bot.post(thread, "cut off at the output limit")
    assert "output limit" in second.results[0] and bot.probes.started == [] and bot.said(thread, "The first half of")


async def test_text_that_cannot_be_encoded_does_not_wedge_the_thread(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(("look", '{"what": "\\ud83d"}'), ("shell", {"command": "printf 'a\\0\\377b'"}))
    second = await model.next()
    await bot.start()
    (await model.next()).say("fine")
    await bot.post(thread, "fine")
    assert len(second.results) == 2


async def test_five_megabytes_of_output_are_cut_for_the_model_and_kept_whole(bot, chat, model):
    _, request = await bot.begin()
    request.call("shell", command="seq 1 750000")
    (result,) = (await model.next()).results
    whole = (bot.workspace() / re.search(r"the whole is in (\S+)", result)[1]).read_text()
    assert len(result) < 31_000 and result.endswith("750000")
    assert len(whole) > 5_000_000 and whole.split() == [str(number) for number in range(1, 750_001)]


@EVERY_WIRE
async def test_compaction_keeps_the_task_and_this_runs_steers_word_for_word(bot, chat, model):
    await bot.start(context_tokens=10_000)
    thread, _ = await bot.begin("an earlier task")
    await chat.say(thread, "an earlier steer")
    (await model.next()).say("done")
    await bot.idle(thread)
    await chat.say(thread, "port  the *parser*")
    await model.next()
    await chat.say(thread, "never touch\nsrc/legacy")
    request = await model.next()
    for number in range(9):
        request.calls(("look", {"what": f"file {number}"}), input_tokens=9_000 if number == 8 else 100)
        request = await model.next()
    assert "summarise" in request.system and not request.tools
    request.say("I read nine files.")
    after = await model.next()
    assert len(after.messages) == 1 and "an earlier" not in after.text
    assert all(
        text in after.text for text in ("port  the *parser*", "never touch\nsrc/legacy", "nine files", "did file 8")
    )


async def test_compaction_cannot_loop(bot, chat, model):
    await bot.start(context_tokens=1_000)
    model.auto = lambda request: request.say("a summary") if not request.tools else request.too_long()
    thread = (await chat.mention("too much " * 300)).thread
    await bot.post(thread, "cannot take this much")
    await chat.say(thread, "more " * 600)
    await bot.post(thread, "cannot take this much", number=2)
    await chat.say(thread, "again")
    await bot.post(thread, "cannot take this much", number=3)
    assert len(model.requests) <= 8 and len(bot.events(Compacted)) == 1


@pytest.mark.parametrize(
    ("setting", "value"),
    [("max_steps", 1), ("max_run_seconds", 1e-6), ("max_run_cost", 1e-6), ("max_daily_cost", 1e-6)],
)
async def test_a_limit_survives_a_restart_and_ends_the_run_with_its_reason(bot, chat, model, setting, value):
    await bot.start(**{setting: value})
    bot.probes.hold("a")
    thread, request = await bot.begin()
    request.call("look", what="a")
    await bot.running("a")
    await bot.start()
    ending = await bot.post(thread, "Out of budget")
    assert f"STEERBOT_{setting.upper()}" in ending.text and ending.buttons == ["Continue"] and len(model.requests) == 1


@pytest.mark.on("slack", "discord", "terminal")
async def test_continue_carries_on_with_the_history_and_a_fresh_budget(bot, chat, model):
    await bot.start(max_steps=1)
    thread, request = await bot.begin()
    request.call("look", what="a")
    await chat.click(await bot.post(thread, "Out of budget"), "Continue")
    request = await model.next()
    assert request.results == ["did a"] and "continue where you left off" in request.last


async def test_an_unknown_price_shows_as_unknown(bot, chat, model):
    await bot.start(model="openai/home-made")
    thread, request = await bot.begin()
    await bot.card(thread)
    request.say("done")
    assert "110 tokens · cost unknown" in (await bot.card(thread, "Done")).text


async def test_the_card_points_out_drift_and_a_run_that_only_repeats_itself_asks(bot, chat, model):
    thread, request = await bot.begin()
    for number in range(1, 9):
        request.call("look", what="the same")
        if number == 3:
            await bot.card(thread, "The same look call has run 3 times")
        if number < 8:
            request = await model.next()
    question = await bot.post(thread, "I keep repeating")
    assert len(model.requests) == 8
    await chat.click(question, question.buttons[0])
    assert "Try another way" in (await model.next()).last


@pytest.mark.parametrize(
    ("calls", "warning"),
    [
        ([("search_files", {"pattern": f"login timeout {end}"}) for end in ("bug", "bugs", "fix")], "nearly the same"),
        ([("shell", {"command": f"exit 1 # {number}"}) for number in range(3)], "failed the same way 3 times"),
    ],
)
async def test_the_card_points_out_similar_searches_and_recurring_failures(bot, chat, model, calls, warning):
    thread, request = await bot.begin()
    request.calls(*calls)
    await bot.card(thread, warning)
