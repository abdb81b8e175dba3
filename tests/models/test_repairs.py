"""The fakes refuse in words that no list holds, so only trying can find the repair."""

import json

import pytest

from bot.models.base import ModelFailed, Summarised
from tests.fakes.pictures import picture
from tests.models.support import client, fine, script, step, two_calls, user, with_image


def refusing(is_too_much, status=400):
    return lambda request: request.fail(status, "Non.") if is_too_much(request) else fine(request)


async def long_history(model, provider, steps=10, size=3_000):
    script(provider, two_calls)
    history = [user("Go")]
    for _ in range(steps):
        await step(model, history, output="x" * size)
    return history


@pytest.mark.parametrize("status", [400, 413, 422, 500])
async def test_old_tool_output_goes_first_and_the_next_step_needs_one_request(provider, status):
    model = client(provider)
    history = await long_history(model, provider)
    script(provider, refusing(lambda request: len(request.text) > 30_000, status))
    assert (await step(model, history)).repair == "old outputs"
    results = provider.requests[-1].results
    assert "cleared" in results[0] and len(results) == 20 and len(results[-6]) > 3_000
    asked = len(provider.requests)
    assert (await step(model, [*history, user("More")])).repair is None
    assert len(provider.requests) == asked + 1


async def test_a_request_that_is_larger_than_a_minutes_rate_limit_is_made_smaller(providers):
    provider = providers["openai"]
    model = client(provider)
    history = await long_history(model, provider)
    words = "Request too large for gpt-4.1 on tokens per min (TPM): Limit 10000, Requested 20000."
    script(provider, lambda request: request.fail(429, words), fine)
    assert (await step(model, history)).repair == "old outputs"


async def test_an_overflow_inside_a_stream_is_mended_too(provider):
    model = client(provider)
    history = await long_history(model, provider)

    def overflow(request):
        request.keep_alive()
        refusing(lambda request: len(request.text) > 30_000)(request)

    script(provider, overflow)
    assert (await step(model, history)).repair == "old outputs"


async def test_what_clearing_cannot_make_small_enough_is_summarised(provider):
    model = client(provider)
    history = await long_history(model, provider, steps=2, size=20_000)
    script(provider, refusing(lambda request: len(request.text) > 20_000))
    reply = await step(model, history)
    assert isinstance(reply.repair, Summarised) and "> Fine." in reply.repair.opening
    assert provider.requests[-1].text.endswith("the task")


async def test_a_fallback_with_a_smaller_window_gets_a_smaller_history(providers):
    provider = providers["openai"]
    model = client(provider, fallback_model="openai/small")
    history = await long_history(model, provider)
    small = refusing(lambda request: len(request.text) > 30_000)
    script(provider, lambda request: small(request) if request.model == "small" else request.fail(503))
    assert (await step(model, history)).repair == "old outputs"


async def test_too_many_images_cost_the_earlier_ones_and_a_bad_one_costs_all(provider):
    script(provider, fine)
    model, history = client(provider), [with_image(f"Shot {number}", picture()) for number in range(101)]
    assert (await step(model, history)).repair == "earlier images"
    assert provider.requests[-1].images == 1
    history.append(with_image("And this", b"not a picture"))
    assert (await step(model, history)).repair == "images"
    assert provider.requests[-1].images == 0 and "And this" in provider.requests[-1].last


async def test_a_new_system_prompt_costs_one_refused_request_and_only_the_old_thinking(providers):
    provider = providers["anthropic"]
    model = client(provider)
    history = await long_history(model, provider, steps=5, size=1_000)
    repairs = [(await step(model, history, system="Be thorough.")).repair for _ in range(3)]
    turns = [turn for turn in provider.requests[-1].body["messages"] if turn["role"] == "assistant"]
    assert [turn["content"][0]["type"] for turn in turns] == ["text"] * 5 + ["thinking"] * 2
    assert (repairs, provider.rebound) == (["reasoning", None, None], 1)
    assert "cleared" not in json.dumps(history)


async def test_a_refusal_that_no_repair_cures_is_bounded_and_told_in_the_providers_words(provider):
    model = client(provider)
    history = [with_image("One", picture()), with_image("Two", picture()), *await long_history(model, provider)]
    script(provider, lambda request: request.fail(400, "Unknown parameter: top_k"))
    asked = len(provider.requests) + provider.rebound
    with pytest.raises(ModelFailed, match=r"rejected the request.*doctor") as raised:
        await step(model, history)
    assert len(provider.requests) + provider.rebound - asked <= 8 and "later" not in str(raised.value)


async def test_an_outage_drops_nothing(provider):
    model = client(provider)
    history = await long_history(model, provider, steps=5)
    script(provider, *[lambda request: request.fail(503)] * 5, fine)
    with pytest.raises(ModelFailed, match="Try again later"):
        await step(model, history)
    assert (await step(model, history)).repair is None
