import asyncio

import pytest

from bot.models.base import ModelFailed
from tests.models.support import client, fine, hello, script

PASSING = {
    "429": lambda request: request.fail(429),
    "500": lambda request: request.fail(500),
    "529": lambda request: request.fail(529),
    "dropped": lambda request: request.drop(),
    "nonsense": lambda request: request.send({"choices": []}),
}


@pytest.mark.parametrize("failure", PASSING)
async def test_a_passing_failure_is_announced_and_retried(provider, failure):
    script(provider, PASSING[failure], PASSING[failure], fine)
    reasons = []
    reply = await client(provider).reply(hello(on_retry=reasons.append))
    assert (reply.message["content"], len(provider.requests), len(reasons)) == ("Fine.", 3, 2)


async def test_retries_end_with_the_cause_and_the_next_call_works(provider):
    script(provider, lambda request: request.fail(503, "We are down"))
    model, wasted = client(provider), []
    with pytest.raises(ModelFailed, match=r"unavailable \(We are down\)\. Try again later"):
        await model.reply(hello(on_extra_usage=wasted.append))
    assert (len(provider.requests), wasted) == (5, [])
    script(provider, fine)
    assert (await model.reply(hello())).message["content"] == "Fine."


async def test_a_server_that_is_not_running_is_called_unreachable(providers):
    provider = providers["openai"]
    await provider.close()
    with pytest.raises(ModelFailed, match="could not be reached"):
        await client(provider).reply(hello())


NO_QUOTA = {"error": {"message": "You exceeded your current quota.", "code": "insufficient_quota"}}


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        (lambda request: request.too_long(), "this much text.*shorter task"),
        (lambda request: request.fail(404), "not found.*name"),
        (lambda request: request.fail(400, "Your credit balance is too low"), "out of credit.*Add credit"),
        (lambda request: request.fail(402, "Insufficient Balance"), "out of credit"),
        (lambda request: request.send(NO_QUOTA, status=429), "out of credit"),
        (lambda request: request.fail(429, retry_after=3600), "rate limited.*wait 60 min"),
    ],
)
async def test_what_a_retry_cannot_help_fails_at_once_with_its_cause_and_the_way_out(provider, answer, words):
    script(provider, answer)
    with pytest.raises(ModelFailed, match=words) as raised:
        await client(provider).reply(hello())
    assert len(provider.requests) == 1 and "later" not in str(raised.value)


@pytest.mark.parametrize("wire", ["openai", "anthropic", "gemini", "bedrock"])
async def test_a_refusal_ends_the_call_and_is_counted(providers, wire):
    script(providers[wire], lambda request: request.refuse())
    wasted = []
    with pytest.raises(ModelFailed, match="refused the request"):
        await client(providers[wire]).reply(hello(on_extra_usage=wasted.append))
    assert [(usage.input_tokens, usage.cost > 0) for usage in wasted] == [(100, True)]


async def test_a_wrong_key_is_named_but_never_shown(provider, capfd):
    with pytest.raises(ModelFailed, match="STEERBOT_API_KEY") as raised:
        await client(provider, api_key="hunter2-hunter2").reply(hello())
    assert "hunter2" not in str(raised.value)
    assert capfd.readouterr() == ("", "")


async def first_wait(provider):
    reasons = asyncio.Queue()
    call = asyncio.create_task(client(provider).reply(hello(on_retry=reasons.put_nowait)))
    reason = await reasons.get()
    call.cancel()
    await asyncio.wait([call], timeout=10)
    assert (call.cancelled(), len(provider.requests)) == (True, 1)
    return reason


async def test_retry_after_is_obeyed_and_cancelling_ends_the_wait(provider):
    script(provider, lambda request: request.fail(429, retry_after=50))
    assert "in 50 s" in await first_wait(provider)


async def test_a_delay_in_the_body_is_obeyed_though_the_words_speak_of_billing(providers):
    error = {
        "code": 429,
        "message": "You exceeded your current quota, please check your plan and billing details.",
        "status": "RESOURCE_EXHAUSTED",
        "details": [{"@type": "type.googleapis.com/google.rpc.RetryInfo", "retryDelay": "45s"}],
    }
    script(providers["gemini"], lambda request: request.send({"error": error}, status=429))
    assert "in 45 s" in await first_wait(providers["gemini"])


@pytest.mark.parametrize("in_stream", [False, True])
async def test_a_call_that_the_provider_could_not_parse_is_asked_for_again(providers, in_stream):
    error = {"message": "Failed to call a function.", "type": "invalid_request_error", "code": "tool_use_failed"}

    def slip(request):
        if in_stream:
            request.stream(lambda: request.writer.chunk(None, error=error | {"status_code": 400}))
            request.end()
        else:
            request.send({"error": error | {"failed_generation": "<function=read>"}}, status=400)

    script(providers["openai"], slip, slip, fine)
    reply = await client(providers["openai"], model="groq/openai/gpt-oss-120b").reply(hello())
    assert (reply.message["content"], reply.repair) == ("Fine.", None)


async def test_the_fallback_takes_over_until_the_first_model_is_back(providers):
    provider = providers["openai"]
    script(provider, lambda request: request.fail(503) if request.model == "gpt-4.1" else fine(request))
    model, reasons = client(provider, fallback_model="openai/gpt-4o"), []
    await model.reply(hello(on_retry=reasons.append))
    await model.reply(hello())
    assert await model.window() == 128_000
    script(provider, fine)
    await model.reply(hello())
    assert [request.model for request in provider.requests] == ["gpt-4.1"] * 5 + ["gpt-4o", "gpt-4.1"] * 2
    assert "Switching to openai/gpt-4o" in reasons[-1]


async def test_the_fallback_takes_over_at_once_when_the_credit_is_used_up(providers):
    provider = providers["openai"]
    script(provider, lambda request: request.send(NO_QUOTA, status=429), fine)
    await client(provider, fallback_model="openai/gpt-4o").reply(hello())
    assert [request.model for request in provider.requests] == ["gpt-4.1", "gpt-4o"]


async def test_a_provider_that_refuses_a_nicety_is_asked_without_it_from_then_on(providers):
    provider = providers["responses"]

    def unverified(request):
        if (request.body.get("reasoning") or {}).get("summary"):
            request.fail(400, "Your organization must be verified to generate reasoning summaries.")
        else:
            fine(request)

    script(provider, unverified)
    model = client(provider)
    await model.reply(hello())
    await model.reply(hello())
    assert len(provider.requests) == 3
