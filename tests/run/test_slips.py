"""A model's and a provider's slips, as the people in a thread meet them."""

import pytest

from bot.core.events import Compacted, Spent, Trimmed
from bot.models.base import MAX_REPLY_CHARS
from tests.fakes.pictures import picture

EVERY_WIRE = pytest.mark.parametrize("wire", ["openai", "anthropic", "gemini", "responses"])


@EVERY_WIRE
async def test_an_empty_turn_after_work_gets_one_nudge_and_then_ends_normally(bot, chat, model):
    thread, request = await bot.begin()
    request.call("look", what="a")
    (await model.next()).say("", output_tokens=700)
    nudged = await model.next()
    nudged.say("")
    await bot.post(thread, "nothing to report")
    assert "was empty" in nudged.last and len(model.requests) == 3
    assert [spent.output_tokens for spent in bot.events(Spent)] == [10, 700, 10]
    await chat.say(thread, "and now?")
    (await model.next()).say("Still here.")
    await bot.post(thread, "Still here.")


@pytest.mark.parametrize(
    ("slip", "correction", "failure"),
    [
        (lambda request: request.say(" \n"), "was empty", "empty reply, twice"),
        (lambda request: request.say("", cut_off=True), "Think less", "STEERBOT_MAX_OUTPUT_TOKENS"),
        (lambda request: request.say('<tool_call>{"name": "look"}</tool_call>'), "as text", "Turn on tool calling"),
    ],
)
async def test_a_slip_is_corrected_each_time_but_not_twice_in_a_row(bot, chat, model, slip, correction, failure):
    thread, request = await bot.begin()
    slip(request)
    request = await model.next()
    assert correction in request.last
    if correction != "was empty":
        request.call("look", what="a")
        slip(await model.next())
        request = await model.next()
    slip(request)
    assert "later" not in (await bot.post(thread, failure)).text
    assert len(bot.events(Spent)) == len(model.requests) and not bot.said(thread, "tool_call>")


async def test_musing_is_not_posted(bot, chat, model):
    thread, request = await bot.begin()
    request.say("they want a number</think>Forty-two")
    assert (await bot.post(thread, "Forty-two")).text.strip() == "Forty-two"


@EVERY_WIRE
async def test_half_a_character_in_an_answer_does_not_fail_the_next_run(bot, chat, model):
    model.auto = lambda request: request.say("Smile \ud83d" if len(model.requests) == 1 else "Smile again")
    thread = (await chat.mention("smile")).thread
    await bot.post(thread, "Smile")
    await chat.say(thread, "once more")
    await bot.post(thread, "Smile", number=2)


async def test_options_written_as_a_string_become_buttons(bot, chat, model):
    thread, request = await bot.begin()
    request.call("decide", question="Which?", options='["A","B"]')
    assert (await bot.post(thread, "Which?")).buttons[:2] == ["1. A", "2. B"]


async def test_an_approver_sees_the_arguments_as_they_will_run(bot, chat, model):
    thread, request = await bot.begin()
    request.call("deploy", what=42)
    await chat.react(await bot.approval(thread), "✅")
    await model.next()
    assert bot.probes.started == ["42"]


@pytest.mark.parametrize("wire", ["anthropic"])
async def test_a_picture_is_sent_by_what_it_is_and_scaled_to_fit(bot, chat, model):
    _, request = await bot.begin(files={"tall.webp": picture(100, 8_100), "fake.png": b"not a picture"})
    assert (request.images, model.rebound) == (1, 0)


async def test_a_picture_that_is_refused_is_left_out_for_good_and_the_thread_is_told(bot, chat, model):
    model.auto = lambda request: request.fail(400, "Non.") if request.images else request.say("I see no picture.")
    task = await chat.mention("see this", files={"shot.png": picture()})
    await bot.post(task.thread, "I see no picture.")
    assert bot.said(task.thread, "left out the images")
    await bot.idle(task.thread)
    await bot.start()
    asked = len(model.requests)
    await chat.say(task.thread, "again")
    await bot.post(task.thread, "I see no picture.", number=2)
    assert len(model.requests) == asked + 1


async def test_a_picture_outlasts_an_outage(bot, chat, model):
    model.auto = lambda request: request.fail(503)
    task = await chat.mention("see this", files={"shot.png": picture()})
    await bot.post(task.thread, "Try again later")
    model.auto = None
    await chat.say(task.thread, "retry")
    assert (await model.next()).images == 1


@EVERY_WIRE
async def test_old_output_is_cleared_before_anything_is_summarised(bot, chat, model):
    await bot.start(context_tokens=40_000)
    _, request = await bot.begin()
    for number in range(12):
        request.calls(
            ("look", {"what": f"{number} " + "x" * 4}),
            ("shell", {"command": f"seq {number} 2000"}),
            input_tokens=len(request.text) // 3,
        )
        request = await model.next()
    assert [event.trim for event in bot.events(Trimmed)] == ["old outputs"] and not bot.events(Compacted)
    assert len(request.results) == 24 and "cleared" in request.results[1] and "1999" in request.results[-1]
    assert model.rebound == 0


async def test_a_task_that_cannot_fit_fails_once_and_does_not_fail_the_next(bot, chat, model):
    model.auto = lambda request: request.too_long() if "x" * 5_000 in request.text else request.say("it fits")
    task = await chat.mention("x" * 20_000)
    await bot.post(task.thread, "Send a shorter task")
    assert len(model.requests) == 1
    await chat.say(task.thread, "less")
    await bot.post(task.thread, "it fits")
    assert bot.said(task.thread, "replaced it with a summary")


@pytest.mark.parametrize("setting", ["max_run_tokens", "max_daily_tokens"])
async def test_a_model_with_no_price_is_bound_by_tokens_and_one_with_a_price_is_not(bot, chat, model, setting):
    await bot.start(**{setting: 100})
    thread, request = await bot.begin()
    request.call("look", what="a")
    (await model.next()).say("priced")
    await bot.post(thread, "priced")
    await bot.start(model="home-made")
    thread, request = await bot.begin()
    request.call("look", what="a")
    assert f"STEERBOT_{setting.upper()}" in (await bot.post(thread, "Out of budget")).text


async def test_a_channels_price_effort_and_parameters_are_laid_over_the_defaults(bot, chat, model):
    bot.env["TEAM_NAME"] = "platform"
    thread, _ = await bot.begin()
    channel = (await bot.state(thread)).ref.channel
    await bot.start(
        model="home-made",
        reasoning_effort="low",
        toml=f"""
        [defaults]
        parameters = {{ temperature = 0.5, team = "${{TEAM_NAME}}" }}
        models.home-made.price = {{ input = 1, output = 1 }}
        [channels.{channel}]
        reasoning_effort = "high"
        parameters = {{ temperature = 0.1 }}
        models.home-made.price = {{ input = 10_000, output = 0 }}
        """,
    )
    request = await model.next()
    assert [request.body[key] for key in ("reasoning_effort", "temperature", "team")] == ["high", 0.1, "platform"]
    request.say("done")
    assert "$1.00" in (await bot.card(thread, "Done")).text


async def test_more_tools_than_a_provider_takes_are_found_on_demand_and_still_gated(bot, chat, model):
    deploy = bot.probes.tools[-1]
    for number in range(150):
        bot.probes.tools.append(
            type(deploy)(f"svc__op{number}", f"Restart service {number}.", deploy.parameters, deploy.plan)
        )
    await bot.start(toml='[defaults.tools]\nsvc__op148 = "forbid"')
    thread, request = await bot.begin()
    offered = request.tools
    assert len(offered) < 30 and {"shell", "find_tools", "use_tool"} <= set(offered)
    request.call("find_tools", query="restart service 149")
    request = await model.next()
    assert request.results[0].startswith("svc__op149: Restart service 149.")
    request.calls(
        ("use_tool", {"name": "svc__op148", "arguments": {"what": "no"}}),
        ("use_tool", {"name": "use_tool", "arguments": {}}),
        ("use_tool", {"name": "svc__op149", "arguments": '{"what": "web"}'}),
    )
    prompt = await bot.approval(thread)
    assert "svc__op149" in prompt.text and not bot.probes.started
    await chat.react(prompt, "✅")
    request = await model.next()
    assert "no tool named 'svc__op148'" in request.results[1] and request.results[3] == "did web"
    assert request.tools == offered


async def test_a_reply_past_the_limit_is_cut_at_once_and_the_model_is_told_what_to_do(bot, model):
    _, request = await bot.begin()
    request.add_call("change", {"what": "x" * MAX_REPLY_CHARS})  # and the stream stays open
    await request.closed()
    request = await model.next()
    assert "limit of 2,000,000 characters" in request.results[0] and "smaller pieces" in request.results[0]
    assert bot.probes.started == []
    assert bot.events(Compacted) == []
    assert "xxxx" not in repr(bot.records)
