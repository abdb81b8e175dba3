import pytest

from tests.contract import everywhere, in_teams

pytestmark = everywhere


async def asked(bot, options=("Staging", "Production")):
    thread, request = await bot.begin()
    request.call("decide", question="Where to?", options=list(options))
    question = await bot.post(thread, "Where to?")
    state = await bot.state(thread)
    await bot.until(lambda: state.run.open_prompt.message_id)
    return thread, question


async def test_a_click_resumes_the_run_and_the_message_shows_who_chose_what(bot, chat, model):
    thread, question = await asked(bot)
    await chat.click(question, question.buttons[1])
    assert (await model.next()).results[0].endswith("answered: Production")
    assert (await bot.post(thread, "chose: Production")).buttons == []


@pytest.mark.parametrize(("typed", "answer"), [("2", "Production"), ("staging.", "Staging"), ("neither", "neither")])
async def test_a_typed_answer_resumes_the_run_and_is_no_steer(bot, chat, model, typed, answer):
    thread, _ = await asked(bot)
    await chat.say(thread, typed)
    request = await model.next()
    assert request.last.endswith(f"answered: {answer}") and "GUIDANCE" not in request.text
    await bot.card(thread, "steers 0/5")


async def test_a_decide_tag_asks_with_buttons(bot, chat, model):
    thread, request = await bot.begin()
    request.say("Both would work.\n<promise>DECIDE:Which database? (Postgres vs SQLite)</promise>")
    question = await bot.post(thread, "Which database?")
    assert "Both would work." in question.text and "promise" not in question.text
    await chat.click(question, question.buttons[1])
    assert (await model.next()).last.endswith("answered: SQLite")


async def test_a_quoted_tag_is_just_text(bot, chat, model):
    thread, request = await bot.begin()
    request.say("The log ends with `<promise>BLOCKED:no key</promise>`")
    await bot.idle(thread)
    assert (await bot.state(thread)).last_run.end.outcome == "completed"


async def test_a_blocked_tag_ends_the_run_and_parks_what_waits(bot, chat, model):
    thread, request = await bot.begin()
    await chat.say(thread, "!later then this")
    request.say("<promise>BLOCKED:I need the API key</promise>")
    notice = await bot.post(thread, "Blocked: I need the API key")
    assert chat.name == "terminal" or notice.pings == [chat.ids["alice"]]
    assert (await bot.post(thread, "parked")).buttons == ["Run", "Discard"]


async def test_a_steer_withdraws_an_open_question(bot, chat, model):
    thread, _ = await asked(bot)
    await chat.say(thread, "!urgent forget the deploy")
    request = await model.next()
    assert "not answered" in request.results[0] and "forget the deploy" in request.last
    await bot.post(thread, "Withdrawn")


async def test_an_unanswered_question_ends_the_run_and_a_reply_carries_on(bot, chat, model):
    await bot.start(wait_timeout=0.05)
    thread, request = await bot.begin()
    request.call("decide", question="Where to?", options=["A", "B"])
    await bot.post(thread, "Blocked: nobody answered")
    await chat.say(thread, "go with A")
    assert "go with A" in (await model.next()).last


async def test_an_answer_is_never_an_approval_and_calls_planned_before_it_are_held(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(("decide", {"question": "Deploy?", "options": ["Yes", "No"]}), ("change", {"what": "guess"}))
    question = await bot.post(thread, "Deploy?")
    await chat.click(question, question.buttons[0])
    (second := await model.next()).call("deploy", what="prod")
    await bot.approval(thread)
    assert "Held as" in second.results[1] and bot.probes.started == []


async def test_a_run_that_waits_for_a_person_holds_no_slot(bot, chat, model):
    await bot.start(max_runs=1)
    await asked(bot)
    _, request = await bot.begin("another job")
    assert "another job" in request.last


@in_teams
async def test_the_first_answer_wins_and_a_stranger_has_none(bot, chat, model):
    _, question = await asked(bot)
    first, second = question.buttons
    assert "STEERBOT_ALLOWED_USERS" in (await chat.click(question, second, "mallory")).text
    await chat.click(question, first, "bob")
    assert "no longer applies" in (await chat.click(question, second)).text
    assert (await model.next()).results == ["bob answered: Staging"]


@in_teams
async def test_long_options_with_one_prefix_get_distinct_buttons_and_full_text(bot, chat, model):
    options = [f"{'Migrate the customer database and then verify it ' * 3}{when}" for when in ("today", "next week")]
    _, question = await asked(bot, options)
    assert len(set(question.buttons)) == 2 and all(option in question.text for option in options)


async def test_a_label_is_matched_whole(bot, chat, model):
    thread, _ = await asked(bot, ["C", "C#"])
    await chat.say(thread, "c")
    assert (await model.next()).last.endswith("answered: C")


async def test_what_the_model_says_beside_a_question_is_part_of_it(bot, chat, model):
    thread, request = await bot.begin()
    request.calls(
        ("decide", {"question": "Which plan?"}), text="Plan A is slow. " * 20 + "Plan B drops the audit rows."
    )
    assert "Plan B drops the audit rows." in (await bot.post(thread, "Which plan?")).text


async def test_a_restart_keeps_the_answers(bot, chat, model):
    thread, _ = await asked(bot)
    await chat.say(thread, "neither, and never touch prod")
    await model.next()
    await chat.say(thread, "!restart")
    fresh = await model.next()
    assert fresh.results == [] and "Where to?" in fresh.text and "never touch prod" in fresh.text


@in_teams
async def test_editing_an_answer_steers(bot, chat, model):
    thread, _ = await asked(bot)
    typed = await chat.say(thread, "Production")
    await model.next()
    await chat.edit(typed, "Staging")
    assert "edited to read:) Staging" in (await model.next()).last
