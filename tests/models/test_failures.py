import asyncio

import pytest

from bot.models.base import ContextTooLong, ModelFailed
from tests.models.support import client, fine, hello, script


async def test_a_reply_has_its_text_tokens_cost_and_ending(provider):
    script(provider, fine, lambda request: request.say("Half a", input_tokens=2000, output_tokens=50, cut_off=True))
    model = client(provider)
    whole, cut = await model.reply(hello()), await model.reply(hello())
    assert (whole.message["content"], whole.cut_off) == ("Fine.", False)
    assert (cut.message["content"], cut.input_tokens, cut.output_tokens, cut.cut_off) == ("Half a", 2000, 50, True)
    assert 0 < whole.cost < cut.cost < 0.1
    seen = provider.requests[0]
    assert (seen.system, seen.last, seen.tools) == ("Be brief.", "Hello", ["read"])


TRANSIENT = {
    "429": lambda request: request.fail(429),
    "500": lambda request: request.fail(500),
    "529": lambda request: request.fail(529),
    "dropped": lambda request: request.drop(),
    "empty": lambda request: request.say(" \n"),
    "nonsense": lambda request: request.send({"choices": []}),
}


@pytest.mark.parametrize("failure", TRANSIENT)
async def test_a_transient_failure_is_announced_and_retried(provider, failure):
    script(provider, TRANSIENT[failure], TRANSIENT[failure], fine)
    reasons = []
    reply = await client(provider).reply(hello(on_retry=reasons.append))
    assert (reply.message["content"], len(provider.requests), len(reasons)) == ("Fine.", 3, 2)


async def test_retries_end_with_the_cause_and_the_next_call_works(provider):
    script(provider, lambda request: request.fail(503, "We are down"))
    model = client(provider)
    with pytest.raises(ModelFailed, match=r"unavailable \(We are down\)\. Try again"):
        await model.reply(hello())
    assert len(provider.requests) == 5
    script(provider, fine)
    assert (await model.reply(hello())).message["content"] == "Fine."


async def test_a_hang_is_hung_up_on_and_tried_once_more(providers):
    provider, reasons = providers["openai"], []
    with pytest.raises(ModelFailed, match="did not answer in time"):
        await client(provider, model_timeout=0.5).reply(hello(on_retry=reasons.append))
    assert len(reasons) == 1
    await provider.requests[-1].closed()


@pytest.mark.parametrize(
    ("answer", "failure", "words"),
    [
        (lambda request: request.too_long(), ContextTooLong, "this much text"),
        (lambda request: request.fail(404), ModelFailed, "not found"),
        (lambda request: request.fail(400, "No credit"), ModelFailed, "No credit"),
        (lambda request: request.fail(429, retry_after=3600), ModelFailed, "rate limited"),
        (lambda request: request.say("", cut_off=True), ModelFailed, "STEERBOT_MAX_OUTPUT_TOKENS"),
    ],
)
async def test_what_a_retry_cannot_help_fails_at_once(provider, answer, failure, words):
    script(provider, answer)
    with pytest.raises(failure, match=words) as raised:
        await client(provider).reply(hello())
    assert (raised.type, len(provider.requests)) == (failure, 1)


async def test_a_refusal_ends_the_call(providers, provider):
    # On the Responses format LiteLLM discards the refusal, so it looks like an empty reply.
    words, attempts = ("empty reply", 5) if provider is providers["responses"] else ("refused", 1)
    script(provider, lambda request: request.refuse())
    with pytest.raises(ModelFailed, match=words):
        await client(provider).reply(hello())
    assert len(provider.requests) == attempts


async def test_a_wrong_key_is_named_but_never_shown(provider, capfd):
    with pytest.raises(ModelFailed, match="STEERBOT_API_KEY") as raised:
        await client(provider, api_key="hunter2-hunter2").reply(hello())
    assert "hunter2" not in str(raised.value)
    assert capfd.readouterr() == ("", "")


async def test_retry_after_is_obeyed_and_cancelling_ends_the_wait(provider):
    script(provider, lambda request: request.fail(429, retry_after=50))
    reasons = asyncio.Queue()
    call = asyncio.create_task(client(provider).reply(hello(on_retry=reasons.put_nowait)))
    assert "in 50 s" in await reasons.get()
    call.cancel()
    await asyncio.wait([call], timeout=10)
    assert (call.cancelled(), len(provider.requests)) == (True, 1)


async def test_cancelling_closes_the_connection(provider):
    call = asyncio.create_task(client(provider).reply(hello()))
    request = await provider.next()
    call.cancel()
    await request.closed()
    await asyncio.wait([call])
    assert call.cancelled()


async def test_the_fallback_takes_over_until_the_first_model_is_back(providers):
    provider = providers["openai"]
    script(provider, lambda request: request.fail(500) if request.model == "gpt-4.1" else fine(request))
    model, reasons = client(provider, fallback_model="openai/gpt-4o"), []
    await model.reply(hello(on_retry=reasons.append))
    await model.reply(hello())
    script(provider, fine)
    await model.reply(hello())
    assert [request.model for request in provider.requests] == ["gpt-4.1"] * 5 + ["gpt-4o", "gpt-4.1"] * 2
    assert "Switching to openai/gpt-4o" in reasons[-1]
