"""Once `run` has ended, the engine goes on with a new adapter, and must get every call on the old one back."""

import asyncio

import aiohttp
import pytest

from bot.chat.adapter import Unreachable
from bot.core.inputs import Attachment
from bot.core.posts import Emoji, notice


@pytest.fixture
def sessions(monkeypatch):
    """Every HTTP session that is opened."""
    opened = []
    initialise = aiohttp.ClientSession.__init__

    def note(session, *args, **kwargs):
        initialise(session, *args, **kwargs)
        opened.append(session)

    monkeypatch.setattr(aiohttp.ClientSession, "__init__", note)
    return opened


@pytest.mark.parametrize("ending", ["error", "cancellation"])
async def test_every_call_on_an_ended_adapter_is_unreachable(stage, port, sessions, monkeypatch, ending):
    adapter = stage.adapter()
    running = asyncio.create_task(adapter.run(port))
    await stage.ready()
    await stage.mention("go")
    message = port.inputs[0]
    thread, post = message.thread, notice("Hello")
    gate = stage.fake.gates["send"] = asyncio.Event()
    in_flight = [asyncio.create_task(adapter.send(thread, post, key)) for key in "abc"]
    await stage.until(lambda: stage.fake.calls["send"])

    if ending == "error":
        monkeypatch.setattr(aiohttp.ClientWebSocketResponse, "receive", lambda *args, **kwargs: 1 / 0)
        await stage.mention("wakes the socket's reader", wait=False)
    else:
        running.cancel()
    await asyncio.wait([running])
    assert running.cancelled() if ending == "cancellation" else running.exception()

    later = [
        adapter.send(thread, post, "d"),
        adapter.open_thread("no such channel", post, "e"),
        adapter.find(thread, post, "a", 0),
        adapter.edit(thread, message.id, post),
        adapter.react(message.id, Emoji.READ),
        adapter.delete(thread, message.id),
        adapter.whisper(message, "No."),
        adapter.current(message.author, thread),
        adapter.history(thread, 0),
        adapter.missed(0, []),
        adapter.reactions(message.id),
        adapter.download(Attachment(name="a.txt", url="", size=1)),
    ]
    async with asyncio.timeout(10):
        results = await asyncio.gather(*in_flight, *later, return_exceptions=True)
    gate.set()
    assert {type(result) for result in results} == {Unreachable}
    assert sessions and all(session.closed for session in sessions)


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
