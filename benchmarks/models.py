"""What the model client alone costs in each provider's format. Each is loaded in a new process."""

import asyncio
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from statistics import median

import psutil

from benchmarks.report import Figure
from benchmarks.workspace import timed
from bot.models.base import Request
from bot.models.checks import check_names
from tests.fakes.model import FakeModel
from tests.models.support import TOOLS, client, hello, user

TEN_TOOLS = [{"type": "function", "function": TOOLS[0]["function"] | {"name": f"read{n}"}} for n in range(10)]


def _history(steps):
    messages = [user("Go")]
    for number in range(steps):
        call = {"id": str(number), "type": "function", "function": {"name": "read0", "arguments": '{"path": "a"}'}}
        messages.append({"role": "assistant", "content": "", "tool_calls": [call]})
        messages.append({"role": "tool", "tool_call_id": str(number), "content": "lorem ipsum " * 270})
    return Request("Be brief.", messages, TEN_TOOLS)


async def _measure(wire, url, rounds):
    server = FakeModel(wire)
    server.url = url
    model = client(server)
    figures = await timed(f"`{wire}`: loading", check_names(model))
    figures += await timed(f"`{wire}`: first call", model.reply(hello()))
    figures.append(Figure(f"`{wire}`: memory", psutil.Process().memory_info().rss, "MB"))
    for steps in (1, 50, 500):
        request, times = _history(steps), []
        for _ in range(rounds):
            started = time.process_time()
            await model.reply(request)
            await asyncio.sleep(0.002)  # LiteLLM's logging runs after the reply
            times.append(time.process_time() - started)
        figures.append(Figure(f"`{wire}`: CPU a call after step {steps}", median(times), "ms"))
    await server.start()
    model, times = client(server), []
    for _ in range(rounds):
        call = asyncio.create_task(model.reply(hello()))
        request = await server.next()
        started = time.perf_counter()
        call.cancel()
        await request.closed()
        times.append(request.closed_at - started)
    await server.close()
    return [*figures, Figure(f"`{wire}`: cancel to connection closed", median(times), "ms")]


def _in_new_process(*arguments):
    return asyncio.run(_measure(*arguments))


async def models(bench):
    for wire in bench.size(("openai", "responses", "anthropic", "gemini"), ("openai",)):
        server = FakeModel(wire)
        server.auto = lambda request, server=server: (request.say("word " * 500), server.requests.clear())
        await server.start()
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            figures = await asyncio.wrap_future(pool.submit(_in_new_process, wire, server.url, bench.size(30, 2)))
        await server.close()
        for figure in figures:
            yield figure
