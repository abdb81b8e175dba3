"""Threads in pods on the test cluster, with the journal on SQLite. Run it under `python -m tests.real.cluster run`."""

import asyncio
import os
from collections import Counter
from contextlib import asynccontextmanager
from statistics import median
from time import perf_counter, time

import psutil

from benchmarks.bots import expect, poll
from benchmarks.report import Figure
from benchmarks.speed import in_turn
from bot.workspace.process import dead
from tests.real.cluster.cluster import VARIABLE, Cluster
from tests.real.pods.conftest import Pods, deny_all, keeper_of
from tests.workspace.conftest import nap

_IDLE_SECONDS = 10


@asynccontextmanager
async def _in_a_cluster(bench, **settings):
    expect(VARIABLE in os.environ, "it needs a cluster: python -m tests.real.cluster run python -m benchmarks pods")
    cluster = Cluster(os.environ[VARIABLE])
    with cluster.namespace() as namespace:
        deny_all(cluster, namespace)
        settings |= {"sandbox": "kubernetes", "kubernetes_namespace": namespace, "kubernetes_image": cluster.load()}
        async with bench.idle() as bot:
            bot.env["KUBECONFIG"] = os.environ["KUBECONFIG"]
            await bot.launch(**settings)
            await bot.warm_up()
            yield bot, Pods(cluster, namespace)


async def _first_command(bot):
    """Seconds from the model's call until its command starts, by the clock that the nodes share with this process."""
    run = await bot.begin()
    request = await run.next()
    called = time()
    request.call(bot.shell, command="date +%s.%N")
    request = await run.next()
    return float(request.last) - called, run, request


async def _stop(bot):
    _, run, request = await _first_command(bot)
    mark = nap()
    request.call(bot.shell, command=f"sleep {mark} & sleep {mark}; wait")

    def both():
        found = [each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", mark]]
        return len(found) == 2 and found

    deaths = asyncio.gather(*(dead(process.pid) for process in await poll(both)))
    await asyncio.sleep(0.5)  # the pod's other containers finish starting
    sent = perf_counter()
    await bot.say(run, bot.stop_word)
    await deaths
    gone = perf_counter() - sent
    await bot.posted(run, "Stopped by")
    return gone, perf_counter() - sent


async def pods(bench):
    async with _in_a_cluster(bench) as (bot, _):
        cold = []
        for _ in range(bench.size(10, 2)):
            await asyncio.sleep(2)  # the pod before has been cleared away
            seconds, run, request = await _first_command(bot)
            cold.append(seconds)
            await bot.finish(run, request)
        yield Figure("A cold thread's first command starts", median(cold), "s", 2)
        for tool, limit in (("shell", 0.02), ("read", None)):
            [(wall, cpu)] = await in_turn(bench, [bot], tool)
            yield Figure(f"A {tool} step in a warm pod", wall, "ms", limit, cpu=cpu)
        gone, told = zip(*[await _stop(bot) for _ in range(bench.size(10, 2))], strict=True)
        yield Figure("Stop to a pod's processes gone", median(gone), "ms", 0.05)
        yield Figure("Stop to the thread told, with its files saved", median(told), "ms")


async def many_pods(bench):
    count = bench.size(40, 4)
    shares = {"kubernetes_cpu_request": 0.05, "kubernetes_memory_request_mb": 128}  # so that all fit on two cores
    async with _in_a_cluster(bench, **shares) as (bot, pods):
        before, began = bot.usage.memory_info().rss, perf_counter()
        working = await asyncio.gather(*(_first_command(bot) for _ in range(count)))
        yield Figure(f"{count} cold threads at once, until each has run a command", perf_counter() - began, "s")
        found = await pods.all()
        nodes = Counter(pod["spec"]["nodeName"] for pod in found)
        expect(len(found) == count and len(nodes) == 2, f"the pods were placed as {nodes}")
        yield Figure("Their pods on the fuller of the two nodes", max(nodes.values()))
        await asyncio.sleep(_IDLE_SECONDS / 2)
        keeper = keeper_of(found[0])
        keepers_cpu = sum(keeper.cpu_times()[:2])
        with bot.timing() as spent:
            await asyncio.sleep(_IDLE_SECONDS)
        yield Figure("The bot's CPU for 100 waiting pods", 100 * spent.cpu / spent.wall / count, "%")
        yield Figure("The bot's memory for each pod and its run", (bot.usage.memory_info().rss - before) / count, "kB")
        yield Figure("A keeper's own memory", keeper.memory_full_info().uss, "MB")
        yield Figure("A waiting keeper's CPU", (sum(keeper.cpu_times()[:2]) - keepers_cpu) / spent.wall, "%")
        await asyncio.gather(*(bot.finish(run, request) for _, run, request in working))
        yield Figure("Pods left once all have answered", len(await pods.all()), limit=0)
