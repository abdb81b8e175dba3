"""A call that is waiting when its adapter ends."""

import asyncio

import pytest

from bot.chat.adapter import Unreachable
from bot.core.posts import notice


async def test_a_call_that_waits_for_a_failing_sign_in_is_unreachable_and_no_try_leaves_a_session(
    stage, port, sessions
):
    stage.fake.outages["get_user"] = 2
    adapter = stage.adapter()
    waiting = asyncio.create_task(adapter.open_thread(stage.channel, notice("Hello"), "k"))
    running = asyncio.create_task(adapter.run(port))
    with pytest.raises(Unreachable):
        await waiting
    await port.until(lambda: "up" in port.links)
    assert [session.closed for session in sessions] == [True, True, False]
    await adapter.open_thread(stage.channel, notice("Hello"), "k")
    running.cancel()
    await asyncio.wait([running])
    assert all(session.closed for session in sessions)
