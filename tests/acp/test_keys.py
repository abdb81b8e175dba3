"""An agent's model key is added at the proxy, which counts what it spends."""

import json

import pytest

from bot.core.events import Spent
from bot.services.messages import Reply, Request
from bot.services.metering import metered
from tests.fakes.service import TOKEN
from tests.services.conftest import listing, service  # noqa: F401 (a fixture)

# ruff: noqa: F811


async def test_the_agent_holds_no_key_passes_the_gate_and_is_stopped_at_its_budget(bot, chat, model, service):
    del bot.env["FOR_AGENT_MODEL_KEY"]
    bot.env |= {"FOR_AGENT_OPENAI_API_KEY": model.key, "FOR_AGENT_OPENAI_BASE_URL": model.url, "OPS_TOKEN": TOKEN}
    agent = "sh -c 'MODEL_KEY=$OPENAI_API_KEY exec fake-agent'"
    await bot.start(listing(service), agent=agent, allowed_hosts="", max_run_cost=1)
    thread, request = await bot.begin()
    look = f"env; curl -s -d x $MODEL_URL/files; curl -s -d x {service.url}/items"
    request.calls(("tool", {"command": look}), input_tokens=120, cost=0.6)
    await chat.react(await bot.approval(thread), "✅")
    request = await model.next()
    assert model.key not in request.last and "only for asking the model" in request.last
    assert '"did": "POST /items"' in request.last
    request.calls(("tool", {"command": "true"}), input_tokens=130, cost=0.6)
    await bot.post(thread, "Out of budget")
    assert [(each.input_tokens, each.cost) for each in bot.events(Spent) if each.cost] == [(120, 0.6), (130, 0.6)]
    assert not [each for each in bot.events(Spent) if each.estimated]


def events(*payloads):
    return "".join(f"data: {json.dumps(payload)}\n\n" for payload in payloads).encode()


PLANTED = {"delta": {"text": '"usage": {"output_tokens": 900}'}}
CLAUDE = {"input_tokens": 10, "cache_read_input_tokens": 80, "cache_creation_input_tokens": 10, "output_tokens": 1}
RESPONSES = {"input_tokens": 100, "input_tokens_details": {"cached_tokens": 80}, "output_tokens": 30}
GEMINI = {"promptTokenCount": 100, "cachedContentTokenCount": 80, "candidatesTokenCount": 9, "thoughtsTokenCount": 21}
REPLIES = {
    "anthropic": events(
        {"message": {"model": "claude-haiku-4-5", "usage": CLAUDE}}, *[PLANTED] * 3000, {"usage": {"output_tokens": 30}}
    ),
    "responses": events({"response": {"model": "gpt-4o", "usage": None}}, {"response": {"usage": RESPONSES}}),
    "gemini": events({"usageMetadata": GEMINI, "modelVersion": "gemini-2.5-flash"}),
}


async def spent_on(body):
    spent = []
    request = Request.to("POST", "https://model.test/v1", (), b"x" * 800)
    assert b"".join([chunk async for chunk in metered(request, Reply(200, (), body).streamed(), spent.append)]) == body
    return spent[0]


@pytest.mark.parametrize("wire", REPLIES)
async def test_each_providers_counts_are_read_and_priced(wire):
    spent = await spent_on(REPLIES[wire])
    assert (spent.input_tokens, spent.cached_tokens, spent.output_tokens, spent.estimated) == (100, 80, 30, False)
    assert 0 < spent.cost < 0.01


async def test_a_reply_that_was_cut_before_its_counts_is_estimated():
    spent = await spent_on(events(PLANTED))
    assert spent.estimated and spent.input_tokens > 100 and spent.cost is None
