"""Triggers keep their standings in memory, which must not fall behind a database whose reply is lost."""

import asyncio

from bot.triggers import rules
from tests.proof.process import eventually
from tests.triggers.conftest import hooks, settled  # noqa: F401 (a fixture)


async def test_a_storms_event_is_kept_though_its_write_got_no_reply(bot, network, model, hooks, monkeypatch):  # noqa: F811
    model.auto = lambda request: request.say("Seen.")
    await hooks.start("max_threads = 1", database_url=network.url, lease_seconds=300)
    assert await hooks.send({"host": "web"}, "first") == (202, "started")
    network.lose_answer("summed up", stays_down=True)
    sending = asyncio.create_task(hooks.send({"host": "cache"}, "second"))
    await network.struck.wait()
    assert await eventually(lambda: sending.done() or network.refused > 3)
    network.mend()
    await sending
    assert await hooks.send({"host": "cache"}, "second") == (202, "repeat")
    assert (await settled(bot)).storm
    monkeypatch.setattr(rules, "CALM_SECONDS", 0)
    await settled(bot)
    assert await eventually(lambda: any("cache" in request.last for request in model.requests))
