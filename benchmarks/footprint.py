"""Launch time, memory, and what many runs leave behind."""

import asyncio
import re
from dataclasses import replace
from statistics import median
from time import perf_counter

import aiohttp

from benchmarks.bots import PATIENCE, Bot, Unpaced, expect
from benchmarks.checkout import PROGRAMS
from benchmarks.control import busywork
from benchmarks.report import Figure
from bot.workspace.process import call

_AT_ONCE = 16
_LAST_CARD_EDIT = 4  # seconds after a run, by which its card is final


async def _libraries_alone(bench, env):
    began = perf_counter()
    code, output = await call(str(bench.checkout.python), str(PROGRAMS / "libraries.py"), bench.platform, env=env)
    expect(code == 0, output)
    return perf_counter() - began, float(output.split()[-1])


async def launch(bench):
    samples, floors = [], []
    for _ in range(bench.size(5, 1)):
        async with bench.idle() as bot, asyncio.timeout(PATIENCE):
            began = perf_counter()
            await bot.launch()
            run = await bot.begin()
            await bot.stored()
            storing, storing_cpu = perf_counter() - began, bot.cpu()
            request = await run.next()
            asking, asking_cpu = request.at - began, bot.cpu()
            await bot.finish(run, request)
            memory, began = bot.usage.memory_info().rss, perf_counter()
            code, output = await call(*bot.command[:-1], "--help", env=bot.env)
            expect(code == 0, output)
            samples.append((storing, storing_cpu, asking, asking_cpu, memory, perf_counter() - began))
            if bench.kind is Bot:
                floors.append(await _libraries_alone(bench, bot.env))
    storing, storing_cpu, asking, asking_cpu, memory, helping = map(median, zip(*samples, strict=True))
    yield Figure("Launch to connected, with a message stored", storing, "s", 0.5, cpu=storing_cpu)
    if floors:
        floor, floor_cpu = map(median, zip(*floors, strict=True))
        yield Figure("Its floor: Python importing the fixed libraries", floor, "s", cpu=floor_cpu)
    yield Figure("Launch to first model request", asking, "s", cpu=asking_cpu)
    yield Figure("`--help`", helping, "s", 0.2)
    yield Figure("Memory, idle after one run", memory, "MB", 270 << 20)


def _own_memory(bot):
    """Without mapped files, whose idle pages the kernel may take back in a long run, which would hide growth."""
    memory = bot.usage.memory_info()
    return memory.rss - memory.shared


async def _repeat(work, count):
    """Then waits for the bot to go quiet."""
    numbers = iter(range(count))

    async def worker():
        for number in numbers:
            await work(number)

    await asyncio.gather(*(worker() for _ in range(_AT_ONCE)))
    await asyncio.sleep(_LAST_CARD_EDIT)


async def waiting(bench):
    count, runs = bench.size(10_000, 100), []

    async def ask(_):
        runs.append(run := await bot.begin())
        (await run.next()).call("decide", question="Which colour?", options=["Red", "Blue"])
        await bot.posted(run, "Which colour?")

    async with replace(bench, kind=Unpaced).running() as bot:
        before = _own_memory(bot)
        await _repeat(ask, count)
        added = _own_memory(bot) - before
        sent = perf_counter()
        await bot.say(runs[0], "2")
        expect("Blue" in (request := await runs[0].next()).last, "the answer did not reach the model")
    yield Figure(f"Memory added by {count:,} threads waiting on a question", added, "MB", 20 << 20)
    yield Figure("Answer in the oldest of them to model request", request.at - sent, "ms")


async def _census(bot):
    url = re.search(r"http://127.0.0.1:\d+/metrics", bot.log)[0]
    async with aiohttp.request("GET", url) as response:
        tasks = float(re.search(r"^steerbot_tasks (\S+)", await response.text(), re.MULTILINE)[1])
    usage = bot.usage
    return _own_memory(bot), tasks, usage.num_fds(), len(usage.children(recursive=True))


async def soak(bench):
    """Each run has a new thread and a command. One in ten is steered, and one in ten is stopped in its command."""
    count = bench.size(10_000, 200)

    async def work(number):
        run = await bot.begin()
        request = await run.next()
        if number % 10 == 0:
            request.call(bot.shell, command="sleep 60")
            await asyncio.sleep(0.2)
            await bot.say(run, bot.stop_word)
            await bot.posted(run, "Stopped")
            return
        if number % 10 == 5:
            await bot.say(run, "Be brief.")
            request = await run.next()
        busywork(bot, request)
        await bot.finish(run, await run.next())

    async with replace(bench, kind=Unpaced).running(health_port=0) as bot:
        await _repeat(work, count // 5)  # fills the caches and pools
        before = await _census(bot)
        with bot.timing() as spent:
            await _repeat(work, count - count // 5)
        memory, tasks, descriptors, processes = (b - a for a, b in zip(before, await _census(bot), strict=True))
    label = f"From run {count // 5:,} to run {count:,}"
    yield Figure(f"{label}: time", spent.wall, "s", cpu=spent.cpu)
    yield Figure(f"{label}: memory added", memory, "MB", 10 << 20)
    yield Figure(f"{label}: tasks added", tasks, limit=0)
    yield Figure(f"{label}: descriptors added", descriptors, limit=_AT_ONCE)  # idle connections come and go
    yield Figure(f"{label}: processes added", processes, limit=0)
