"""How quickly a steer or a stop takes hold, from the moment that the platform sends it."""

import asyncio
import itertools
import random
from statistics import median, quantiles
from time import perf_counter

from benchmarks.bots import expect, poll
from benchmarks.report import Figure
from bot.workspace.process import dead

GENERATION = 0.5  # seconds
_SETTLE = 0.1  # lets the card and receipts of the run's start go by
_serial = itertools.count()


def busywork(bot, request):
    """Each call differs, since a bot that repeats itself stops to ask."""
    request.call(bot.shell, command=f"echo {next(_serial)}")


async def _steer(bot, run, request, after, seconds=GENERATION):
    """Steers `after` seconds into a generation. Returns the seconds until a request holds it, and that request."""
    await asyncio.sleep(after)
    text, sent = f"Use plan {next(_serial)} instead.", perf_counter()
    await bot.say(run, text)
    while text not in request.text:
        generation = asyncio.get_running_loop().call_later(seconds - after, busywork, bot, request)
        request, after = await run.next(), 0
        generation.cancel()
    return request.at - sent, request


def _spread(label, times, limit):
    worst = quantiles(times, n=100, method="inclusive")[-1]
    return Figure(f"{label}: median", median(times), "ms"), Figure(f"{label}: 99th percentile", worst, "ms", limit)


async def steer_once(bot):
    """In a run of its own. Gives the wall and CPU time until the model is asked again."""
    run = await bot.begin()
    request = await run.next()
    await asyncio.sleep(_SETTLE)
    before = bot.cpu()
    seconds, request = await _steer(bot, run, request, 0)
    cpu = bot.cpu() - before
    await bot.finish(run, request)
    return seconds, cpu


async def steer(bench):
    async with bench.running() as bot:
        times, cpu = zip(*[await steer_once(bot) for _ in range(bench.size(20, 2))], strict=True)
    yield Figure("Steer to model request, while generating", median(times), "ms", 0.01, 0.5, median(cpu))


async def busy(bench):
    count, times = bench.size(50, 4), []

    async def work(chance):
        await asyncio.sleep(chance.uniform(0, 2 * GENERATION))
        run = await bot.begin()
        request = await run.next()
        for step in range(bench.size(12, 3)):
            if step % 3 == 1:
                seconds, request = await _steer(bot, run, request, chance.uniform(0, 0.8 * GENERATION))
                times.append(seconds)
            await asyncio.sleep(GENERATION)
            busywork(bot, request)
            request = await run.next()
        await bot.finish(run, request)

    async with bench.running() as bot:
        await asyncio.gather(*(work(random.Random(seed)) for seed in range(count)))
    for figure in _spread(f"Steer with {count} busy runs", times, 0.05):
        yield figure


async def thousand(bench):
    """All are mentioned within one generation. Each makes two commands, and every fourth is steered."""
    count, seconds, times = bench.size(1_000, 8), bench.size(5, 0.2), []

    async def work(number, chance):
        await asyncio.sleep(chance.uniform(0, seconds))
        run = await bot.begin()
        steered_at = chance.randrange(3) if number % 4 == 0 else None
        for step in range(3):
            request = await run.next()
            if step == steered_at:
                waited, request = await _steer(bot, run, request, chance.uniform(0, 0.8 * seconds), seconds)
                times.append(waited)
            await asyncio.sleep(seconds)
            if step < 2:
                busywork(bot, request)
        peaks.append(bot.usage.memory_info().rss)
        await bot.finish(run, request)

    peaks = []
    async with bench.running() as bot:
        with bot.timing() as spent:
            working = (work(number, random.Random(number)) for number in range(count))
            ends = await asyncio.gather(*working, return_exceptions=True)
    label = f"{count:,} threads with generations of {seconds} s"
    yield Figure(label, spent.wall, "s", cpu=spent.cpu)
    yield Figure(f"{label}: unanswered", sum(end is not None for end in ends), limit=0)
    yield Figure(f"{label}: the bot's memory", max(peaks, default=0), "MB")
    for figure in _spread(f"A steer among those {count:,}", times, 0.1):
        yield figure


async def batch(bench):
    async with bench.running() as bot:
        run = await bot.begin()
        commands = [f"touch started.{number}; sleep {GENERATION}; touch finished.{number}" for number in range(4)]
        (await run.next()).calls(*((bot.shell, {"command": command}) for command in commands))
        before = await poll(lambda: list(bot.folder.rglob("started.?")))
        await bot.say(run, "Skip the others.")
        expect("Skip the others." in (request := await run.next()).text, "the steer did not reach the model")
        await bot.finish(run, request)
        started = len(list(bot.folder.rglob("started.?"))) - len(before)
        killed = sum(not path.with_stem("finished").exists() for path in before)
    yield Figure("Calls started after a steer, in a batch of four", started, limit=0)
    yield Figure("Running calls that the steer cut short", killed, limit=0)


async def _stop_two_sleeps(bot, run):
    """Seconds from the stop until every process of the run is dead."""

    def whole_tree():
        tree = bot.usage.children(recursive=True)
        return sum(process.name() == "sleep" for process in tree) == 2 and tree

    await asyncio.sleep(_SETTLE)
    deaths = asyncio.gather(*(dead(process.pid) for process in await poll(whole_tree)))
    await asyncio.sleep(0)
    sent = perf_counter()
    await bot.say(run, bot.stop_word)
    await asyncio.wait_for(deaths, 30)
    return perf_counter() - sent


async def background(bench):
    gone = []
    async with bench.running() as bot:
        for _ in range(bench.size(20, 2)):
            run = await bot.begin()
            (await run.next()).call(bot.shell, command="sleep 60", background=True)
            (await run.next()).call(bot.shell, command="sleep 60")
            gone.append(await _stop_two_sleeps(bot, run))
    yield Figure("Stop to processes gone, a background one included", median(gone), "ms", 0.003)


async def stop(bench):
    closed, gone = [], []
    async with bench.running() as bot:
        for _ in range(bench.size(20, 2)):
            run = await bot.begin()
            request = await run.next()
            await asyncio.sleep(_SETTLE)
            sent = perf_counter()
            await bot.say(run, bot.stop_word)
            await request.closed()
            closed.append(request.closed_at - sent)

            run = await bot.begin()
            (await run.next()).call(bot.shell, command="sleep 60 & sleep 60; wait")
            gone.append(await _stop_two_sleeps(bot, run))
    yield Figure("Stop to model connection closed", median(closed), "ms", 0.002, 1)
    yield Figure("Stop to processes gone", median(gone), "ms", 0.003, 1)
