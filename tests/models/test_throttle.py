"""Many calls at once, to a provider that takes only some."""

import asyncio

import pytest

from bot.models.base import ModelFailed, Request
from bot.models.throttle import WAITING
from tests.models.support import client, user


class Limited:
    """Refuses a request while it has `most` open, and leaves the others for the test to answer."""

    def __init__(self, server, most, status=429):
        self.open, self.refused = [], 0
        self._server, self.most, self._status = server, most, status
        server.auto = self._take

    def _take(self, request):
        if len(self.open) < self.most:
            self.open.append(request)
        else:
            self.refused += 1
            request.fail(self._status)
        self._server.changed()

    async def answer_one(self):
        await self._server.until(lambda: self.open)
        request = self.open.pop(0)
        request.say("Fine.")
        return request.last


def ask(model, person, **options):
    return asyncio.create_task(model.reply(Request("", [user(person)], requester=person, **options)))


@pytest.mark.parametrize(("wire", "status"), [("openai", 429), ("anthropic", 529)])
async def test_all_are_answered_and_few_are_refused_twice(providers, wire, status):
    provider, model = Limited(providers[wire], 2, status), client(providers[wire])
    calls = [ask(model, "alice") for _ in range(20)]
    await providers[wire].until(lambda: provider.refused >= 18)
    for _ in calls:
        await provider.answer_one()
    assert {reply.message["content"] for reply in await asyncio.gather(*calls)} == {"Fine."}
    assert provider.refused < 2 * 18


async def test_a_newcomer_hears_why_they_wait_and_goes_before_anothers_backlog(providers):
    server = providers["openai"]
    provider, model = Limited(server, 1), client(server)
    waits = []

    def note(reason):
        waits.append(reason)
        server.changed()

    calls = [ask(model, "alice", on_wait=note) for _ in range(6)]
    await server.until(lambda: waits.count(WAITING) == 5)
    calls.append(ask(model, "bob", on_wait=note))
    await server.until(lambda: waits.count(WAITING) == 6)
    provider.most = 7
    assert "bob" in [await provider.answer_one() for _ in calls][:3]
    await asyncio.gather(*calls)


async def test_when_it_takes_none_every_call_ends_with_the_reason_and_later_ones_work(providers):
    server = providers["openai"]
    Limited(server, 0)
    model = client(server)
    endings = await asyncio.gather(*(ask(model, "alice") for _ in range(5)), return_exceptions=True)
    assert all(isinstance(ending, ModelFailed) and "rate limited" in str(ending) for ending in endings)
    provider, call = Limited(server, 1), ask(model, "alice")
    await provider.answer_one()
    assert (await call).message["content"] == "Fine."


@pytest.mark.parametrize("wire", ["openai", "anthropic"])
async def test_no_connection_pool_holds_calls_back_from_a_provider_that_takes_them(providers, wire):
    count = 120  # aiohttp's pool has 100
    provider, model = Limited(providers[wire], count), client(providers[wire])
    calls = [ask(model, "alice") for _ in range(count)]
    await providers[wire].until(lambda: len(provider.open) == count)
    for _ in calls:
        await provider.answer_one()
    assert {reply.message["content"] for reply in await asyncio.gather(*calls)} == {"Fine."}
