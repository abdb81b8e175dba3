"""What the model client costs over loopback: `python -m tests.models.measure WIRE`. The server is another process."""

import asyncio
import multiprocessing
import statistics
import sys
import time

import psutil

from bot.models.base import Request
from bot.models.client import LiteLLMModel
from bot.settings import Settings
from tests.fakes.model import FakeModel
from tests.models.support import TOOLS, client, hello, user

TEN_TOOLS = [{"type": "function", "function": TOOLS[0]["function"] | {"name": f"read{n}"}} for n in range(10)]


async def serve(wire, pipe):
    server = FakeModel(wire)
    server.auto = lambda request: (request.say("word " * 500), server.requests.clear())
    await server.start()
    pipe.send(server.url)
    await asyncio.sleep(300)


def history(steps):
    messages = [user("Go")]
    for number in range(steps):
        call = {"id": str(number), "type": "function", "function": {"name": "read0", "arguments": '{"path": "a"}'}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": "lorem ipsum " * 270})
    return Request("Be brief.", messages, TEN_TOOLS)


async def longest_stall(work):
    task, longest = asyncio.create_task(work), 0
    while not task.done():
        before = time.perf_counter()
        await asyncio.sleep(0.001)
        longest = max(longest, time.perf_counter() - before)
    task.result()
    return f"{longest * 1000:.0f} ms"


async def measure(wire, url):
    server = FakeModel(wire)
    model = LiteLLMModel(server.wire.model, Settings(model=server.wire.model, api_base=url, api_key=server.key))
    started = time.perf_counter()
    print("longest stall while loading:", await longest_stall(model.check()))
    print(f"loading: {time.perf_counter() - started:.1f} s")
    print("longest stall in the first call:", await longest_stall(model.reply(hello())))
    print("memory:", psutil.Process().memory_info().rss >> 20, "MB")
    for steps in (1, 50, 500):
        request, times = history(steps), []
        for _ in range(30):
            started = time.process_time()
            await model.reply(request)
            await asyncio.sleep(0.002)  # LiteLLM's logging runs after the reply
            times.append(time.process_time() - started)
        print(f"CPU a call after {steps} steps: {statistics.median(times) * 1000:.1f} ms")
    await server.start()
    model, times = client(server), []
    for _ in range(30):
        call = asyncio.create_task(model.reply(hello()))
        request = await server.next()
        started = time.perf_counter()
        call.cancel()
        await request.closed()
        times.append(request.closed_at - started)
    print(f"cancel to connection closed: {statistics.median(times) * 1000:.1f} ms")
    await server.close()


if __name__ == "__main__":
    wire, (ours, theirs) = sys.argv[1], multiprocessing.Pipe()
    multiprocessing.get_context("fork").Process(target=lambda: asyncio.run(serve(wire, theirs)), daemon=True).start()
    asyncio.run(measure(wire, ours.recv()))
