import asyncio

import pytest

from tests.conftest import STAGES
from tests.contract import in_teams

pytestmark = in_teams


@pytest.fixture
async def chat(platform_name):
    stage = STAGES[platform_name](limited=True, speed=20)
    await stage.start()
    yield stage
    await stage.close()
    assert not stage.faults


async def test_with_thirty_busy_runs_under_real_limits_no_answer_or_prompt_is_lost(bot, chat, model):
    def script(request):
        number = int(request.messages[0]["text"].rpartition(" ")[2])
        if len(request.results) < 4:
            request.call("look", what=f"file {len(request.results)}")
        elif number % 3 == 0:
            request.call("decide", question=f"question {number}?", options=["A", "B"])
        elif number % 3 == 1:
            request.call("deploy", what=f"target {number}.")
        else:
            request.say(f"answer {number}.")

    model.auto = script
    tasks = await asyncio.gather(*(chat.mention(f"job {number}") for number in range(30)))
    for number, task in enumerate(tasks):
        expected = [f"question {number}?", f"target {number}.", f"answer {number}."][number % 3]
        await bot.post(task.thread, expected)
        assert len(bot.said(task.thread, expected)) == 1


async def test_an_answer_overtakes_the_cards_that_were_waiting_for_the_budget(bot, chat, model):
    sent, send, budget = [], bot.adapter.send, bot.connection.client.rate_limiter

    async def watched(thread, post, key):
        sent.append(post.kind)
        return await send(thread, post, key)

    bot.adapter.send = watched
    thread, request = await bot.begin()
    await bot.card(thread)
    ref = (await bot.state(thread)).ref
    budget._bucket("send", ref).pause(3600)
    for number in range(6):  # buries the card, whose repost then waits
        await chat.say(thread, f"chat {number}", to="bob")
    await chat.say(thread, "!fyi carry on")
    request.say("the answer")
    await model.next()
    await chat.say(thread, "!status")
    budget._bucket("send", ref).pause(0)
    budget._bucket("send", ref)._serve()
    await bot.until(lambda: sent.count("card") == 2)
    assert sent == ["card", "answer", "notice", "card"]
