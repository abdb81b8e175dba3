"""One part's failure stays that part's."""

import asyncio

import pytest

from bot.app import host
from bot.models.base import Reply, Usage
from bot.models.client import LiteLLMModel


@pytest.mark.on("slack", "discord")
async def test_a_run_goes_on_while_a_crashed_adapter_is_replaced(bot, chat, model, monkeypatch, caplog):
    kind, crash = type(bot.adapter), asyncio.Event()
    run = kind.run

    async def run_until_told_to_crash(adapter, port):
        running = asyncio.create_task(run(adapter, port))
        try:
            await crash.wait()
            crash.clear()
            raise RuntimeError("a bug in the adapter")
        finally:
            running.cancel()
            await asyncio.wait([running])

    monkeypatch.setattr(kind, "run", run_until_told_to_crash)
    monkeypatch.setattr(host, "FIRST_RECONNECT_SECONDS", 0)
    await bot.start()
    bot.probes.hold("build")
    thread, request = await bot.begin()
    request.call("change", what="build")
    await bot.running("build")
    first_adapter = bot.adapter
    await chat.drop()
    crash.set()
    await chat.say(thread, "then run the tests", "bob")
    await chat.restore()
    await bot.card(thread, "then run the tests")
    assert bot.adapter is not first_adapter and bot.probes.killed == []
    bot.probes.let_finish("build")
    request = await model.next()
    assert request.results == ["did build"] and "then run the tests" in request.last
    request.say("All built.")
    await bot.post(thread, "All built.")
    assert "a bug in the adapter" in caplog.text
    caplog.clear()


@pytest.mark.parametrize("cost", [float("inf"), float("nan")])
async def test_a_cost_that_cannot_be_stored_fails_its_own_run_only(bot, chat, model, monkeypatch, cost):
    other, others_request = await bot.begin()

    async def reply(self, request):
        return Reply({"role": "assistant", "content": "priceless"}, Usage(cost=cost))

    with monkeypatch.context() as patch:
        patch.setattr(LiteLLMModel, "reply", reply)
        thread = (await chat.mention("another job")).thread
        await bot.post(thread, "Failed: a Spent record cannot be stored")
    others_request.say("the other answer")
    await bot.post(other, "the other answer")
    await chat.say(thread, "try again")
    assert "try again" in (await model.next()).last
