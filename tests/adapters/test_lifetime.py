"""Once `run` has ended, the engine goes on with a new adapter, and must get every call on the old one back."""

import asyncio
import io

import aiohttp
import pytest

from bot.chat.adapter import Unreachable
from bot.core.inputs import Attachment
from bot.core.posts import Emoji, notice

SEND = {"slack": "chat.postMessage", "discord": "send"}


@pytest.mark.on("slack", "discord")
@pytest.mark.parametrize("ending", ["error", "cancellation"])
async def test_every_call_on_an_ended_adapter_is_unreachable(chat, port, sessions, monkeypatch, ending):
    adapter = chat.adapter()
    running = asyncio.create_task(adapter.run(port))
    await chat.ready()
    await chat.mention("go")
    message = port.inputs[0]
    thread, post = message.thread, notice("Hello")
    gate = chat.fake.gates[SEND[chat.name]] = asyncio.Event()
    in_flight = [asyncio.create_task(adapter.send(thread, post, key)) for key in "abc"]
    await chat.until(lambda: chat.fake.calls[SEND[chat.name]])

    if ending == "error":
        monkeypatch.setattr(aiohttp.ClientWebSocketResponse, "receive", lambda *args, **kwargs: 1 / 0)
        await chat.mention("wakes the socket's reader", wait=False)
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
        adapter.survey(0, []),
        adapter.reactions(message.id),
        adapter.download_to(Attachment(name="a.txt", url="", size=1), io.BytesIO()),
        adapter.reread(thread, 0, []),
    ]
    async with asyncio.timeout(10):
        results = await asyncio.gather(*in_flight, *later, return_exceptions=True)
    gate.set()
    assert {type(result) for result in results} == {Unreachable}
    assert sessions and all(session.closed for session in sessions)
