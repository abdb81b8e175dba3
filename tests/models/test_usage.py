import asyncio

import pytest

from bot.models.base import Request
from tests.fakes.providers.cache import PromptCache
from tests.models.support import TOOLS, client, fine, hello, script, step, two_calls, user

PRICE = {"input": 1_000, "output": 10_000, "cached_input": 100}


async def test_a_listed_model_costs_what_the_list_says(providers):
    script(providers["openai"], lambda request: request.say("Fine.", input_tokens=2_000, output_tokens=50))
    usage = (await client(providers["openai"]).reply(hello())).usage
    assert usage.cost == pytest.approx((2_000 * 2 + 50 * 8) / 1e6)


@pytest.mark.parametrize(
    ("wire", "name"), [("openrouter", None), ("openai", "local"), ("openai", "litellm_proxy/x"), ("openai", None)]
)
async def test_a_reported_cost_counts_before_the_list_and_where_there_is_none(providers, wire, name):
    provider = providers[wire]
    script(provider, lambda request: request.say("Fine.", cost=0.0123))
    assert (await client(provider, model=name or provider.wire.model).reply(hello())).usage.cost == 0.0123


@pytest.mark.parametrize(
    ("wire", "more", "booked"),
    [
        ("openrouter", {"cost": 0.005, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.1}}, (10, 0.105)),
        ("gemini compatible", {"total_tokens": 20_110}, (20_010, None)),
    ],
)
async def test_usage_that_is_reported_in_another_place_is_found(providers, wire, more, booked):
    def reply(request):
        usual = request.writer.usage
        request.writer.usage = lambda used: usual(used) | more
        fine(request)

    script(providers[wire], reply)
    usage = (await client(providers[wire]).reply(hello())).usage
    assert (usage.output_tokens, usage.cost and round(usage.cost, 6)) == booked


async def test_the_operators_price_counts_before_all(providers):
    script(providers["openai"], lambda request: request.say("Fine.", cost=0.0123))
    model = client(providers["openai"], options={"models": {"OpenAI/GPT-4.1": {"price": PRICE}}})
    assert (await model.reply(hello())).usage.cost == pytest.approx(0.2)


async def test_a_price_of_zero_is_known_and_no_price_is_not(providers):
    script(providers["openai"], fine)
    free = client(
        providers["openai"], model="local", options={"models": {"local": {"price": {"input": 0, "output": 0}}}}
    )
    assert (await free.reply(hello())).usage.cost == 0
    assert (await client(providers["openai"], model="local").reply(hello())).usage.cost is None


@pytest.mark.parametrize(
    "claim",
    [
        {"input_tokens": 2**32 - 1},
        {"output_tokens": 2**32 - 1},
        {"output_tokens": 999_999},
        {"input_tokens": 900_000},
        {"input_tokens": -5},
    ],
)
async def test_usage_beyond_what_the_request_could_hold_is_not_believed(provider, claim):
    script(provider, lambda request: request.say("Fine.", **claim))
    usage = (await client(provider).reply(hello())).usage
    assert usage.estimated and 0 < usage.cost < 0.01 and 0 < usage.input_tokens + usage.output_tokens < 1_000


async def test_a_large_request_is_believed_and_an_absurd_cost_is_not(providers):
    script(providers["openai"], lambda request: request.say("Fine.", input_tokens=150_000, cost=8_590))
    usage = (await client(providers["openai"]).reply(Request("", [user("語" * 100_000)]))).usage
    assert (usage.input_tokens, usage.estimated) == (150_000, False) and usage.cost == pytest.approx(0.3, abs=0.01)


async def test_unreported_usage_is_estimated(providers):
    script(providers["openai"], lambda request: request.say("word " * 600, reports=False))
    usage = (await client(providers["openai"]).reply(Request("", [user("word " * 6_000)]))).usage
    assert (
        usage.estimated and 6_000 <= usage.input_tokens < 12_000 and 600 <= usage.output_tokens < 1_200 and usage.cost
    )


async def test_a_cut_call_is_booked_for_what_it_had_sent_and_written(provider):
    deltas, wasted = asyncio.Queue(), []
    request = Request("", [user("word " * 6_000)], TOOLS, on_delta=deltas.put_nowait, on_extra_usage=wasted.append)
    call = asyncio.create_task(client(provider).reply(request))
    seen = await provider.next()
    seen.input.input = 7_000
    seen.write("word " * 600)
    await deltas.get()
    call.cancel()
    await asyncio.wait([call])
    (usage,) = wasted
    assert usage.estimated and usage.input_tokens >= 7_000 and usage.output_tokens >= 600 and usage.cost > 0.01


@pytest.mark.parametrize(
    ("wire", "name"),
    [
        ("anthropic", None),
        ("bedrock", None),
        ("claude gateway", None),
        ("claude gateway", "litellm_proxy/claude-sonnet-5-5"),
        ("openrouter", None),
        ("responses", None),
    ],
)
async def test_all_that_was_sent_before_is_read_from_the_cache_after_a_steer_and_a_long_wait(providers, wire, name):
    provider = providers[wire]
    cache = provider.wire.cache = PromptCache()
    model, history = client(provider, model=name or provider.wire.model), [user("Go. " * 2_000)]
    cut = asyncio.create_task(step(model, history))
    await provider.next()
    cut.cancel()
    script(provider, lambda request: request.calls(*[("read", {"path": "a"})] * 15), two_calls)
    for steer in ("Sooner", "", "Later", ""):
        history += [user(steer)] if steer else []
        cache.now += 20 * 60
        usage = (await step(model, history)).usage
        assert usage.cached_tokens == cache.bills[-1].cached
    unread = [before.input - after.cached for before, after in zip(cache.bills, cache.bills[1:], strict=False)]
    assert unread == [0, 0, 0, 0]


@pytest.mark.parametrize("wire", ["anthropic", "bedrock"])
async def test_writing_to_the_cache_for_an_hour_and_reading_from_it_have_their_own_prices(providers, wire):
    cache = providers[wire].wire.cache = PromptCache()
    script(providers[wire], fine)
    model = client(providers[wire], model=providers[wire].wire.model.replace("4-6", "5-5"))
    costs = [(await model.reply(Request("", [user("Go. " * 2_000)]))).usage.cost for _ in range(2)]
    tokens = cache.bills[0].input
    assert costs == pytest.approx([(tokens * 4 + 100) / 1e6, (tokens * 0.1 + 100) / 1e6])


async def test_a_long_request_costs_the_higher_rate_where_the_list_has_one(providers):
    script(providers["responses"], lambda request: request.say("Fine.", input_tokens=300_000, output_tokens=1_000))
    usage = (await client(providers["responses"]).reply(Request("", [user("word " * 300_000)]))).usage
    assert usage.cost == pytest.approx((300_000 * 4 + 1_000 * 15) / 1e6)
