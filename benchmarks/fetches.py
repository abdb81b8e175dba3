"""Reads that run together."""

import asyncio
import statistics
import time

from aiohttp import web

from benchmarks.bots import expect
from benchmarks.report import Figure
from tests.fakes.site import FakeSite


async def fetches(bench):
    async def slowly(request):
        await asyncio.sleep(0.5)
        return web.Response(text=request.query_string)

    site = FakeSite()
    await site.start()
    site.routes["/"] = slowly
    async with bench.running(allowed_hosts=site.host) as bot:
        run, times = await bot.begin(), []
        request = await run.next()
        for _ in range(bench.size(5, 1)):
            request.calls(*(("web_fetch", {"url": f"{site.url}/?{number}"}) for number in range(8)))
            answered = time.perf_counter()
            request = await run.next()
            times.append(request.at - answered)
            expect(request.results[-8:] == list("01234567"), f"the fetches gave {request.results[-8:]}")
        await bot.finish(run, request)
    await site.close()
    yield Figure("Eight fetches of 0.5 s in one step", statistics.median(times), "ms", limit=0.7)
