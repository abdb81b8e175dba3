"""Steers and stops while replies are streaming, and what a chunk costs."""

import asyncio
import itertools
import random
from statistics import median, quantiles
from time import perf_counter

from benchmarks.bots import expect
from benchmarks.report import Figure

CHUNKS_A_SECOND = 50
_WORDS = ["The", " parser", " keeps", " state", " between", " lines", ",", " so", " I", " split", " it", ".\n"]


class Generation:
    """Streams words until the bot hangs up, or until `end`."""

    def __init__(self, request):
        self.request, self.chunks = request, 0
        self._task = asyncio.create_task(self._write())

    async def _write(self):
        began, words = perf_counter(), itertools.cycle(_WORDS)
        while not self.request.closed_at:
            self.request.write(next(words))
            self.chunks += 1
            await asyncio.sleep(began + self.chunks / CHUNKS_A_SECOND - perf_counter())

    def end(self):
        self._task.cancel()


async def _steer(bot, run, generation, text):
    """Returns the seconds until a request holds the steer, and that request's generation."""
    sent = perf_counter()
    await bot.say(run, text)
    request = await run.next()
    generation.end()
    expect(text in request.text, "the steer did not cut the reply")
    return request.at - sent, Generation(request)


async def _alone(bench):
    steers, stops = [], []
    async with bench.running() as bot:
        for number in range(bench.size(20, 2)):
            run = await bot.begin()
            generation = Generation(await run.next())
            await asyncio.sleep(0.31)
            seconds, generation = await _steer(bot, run, generation, f"Use plan {number}.")
            steers.append(seconds)
            await asyncio.sleep(0.31)
            sent = perf_counter()
            await bot.say(run, bot.stop_word)
            await generation.request.closed()
            stops.append(generation.request.closed_at - sent)
    return [
        Figure("Steer to model request, in mid-stream", median(steers), "ms", 0.015),
        Figure("Stop to stream closed, in mid-stream", median(stops), "ms", 0.003),
    ]


async def _crowded(bench):
    count, times, generations = bench.size(50, 4), [], []
    pause = bench.size(5, 0.2)

    async def work(chance):
        await asyncio.sleep(chance.uniform(0, pause / 2))
        run = await bot.begin()
        generations.append(generation := Generation(await run.next()))
        for number in range(4):
            await asyncio.sleep(chance.uniform(pause / 2, pause))
            seconds, generation = await _steer(bot, run, generation, f"Use plan {number}.")
            generations.append(generation)
            times.append(seconds)
        return generation

    async with bench.running() as bot:
        with bot.timing() as spent:
            last = await asyncio.gather(*(work(random.Random(seed)) for seed in range(count)))
        chunks = sum(generation.chunks for generation in generations)
        for generation in last:
            generation.end()
    label = f"Steer with {count} runs streaming {CHUNKS_A_SECOND} chunks a second"
    return [
        Figure(f"{label}: median", median(times), "ms"),
        Figure(f"{label}: 99th percentile", quantiles(times, n=100, method="inclusive")[-1], "ms", 0.1),
        Figure("CPU a chunk there, with the steers and cards", spent.cpu / chunks, "ms"),
    ]


async def streaming(bench):
    for part in (_alone, _crowded):
        for figure in await part(bench):
            yield figure
