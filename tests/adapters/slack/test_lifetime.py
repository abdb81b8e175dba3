"""A call that is waiting when its adapter ends."""

import asyncio

import pytest

from bot.chat.adapter import Unreachable


@pytest.mark.parametrize("stage", [{"speed": 0.01}], indirect=True)
async def test_a_read_that_waits_out_a_rate_limit_is_cut_short(stage, port):
    adapter = stage.adapter()
    running = asyncio.create_task(adapter.run(port))
    await stage.ready()
    stage.fake.failures["users.conversations"].append("ratelimited")
    reading = asyncio.create_task(adapter.survey(0, []))
    await stage.until(lambda: stage.fake.calls["users.conversations"])
    await stage.mention("by now the refusal has arrived")
    running.cancel()
    with pytest.raises(Unreachable):
        async with asyncio.timeout(10):
            await reading
    await asyncio.wait([running])
