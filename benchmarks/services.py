"""What the proxy adds to a read, and what a large clone through it does to the bot."""

import asyncio
import os
import subprocess
import sys
from statistics import median, quantiles
from time import perf_counter

from benchmarks.bots import PATIENCE, expect
from benchmarks.report import Figure
from tests.fakes.service import TOKEN, FakeService
from tests.workspace.conftest import git

_TIMED = "curl -sS -o /dev/null -w '%{{time_total}}\\n' {options} '{url}/reads/[1-{count}]' | grep '^[0-9.]*$'"
# In a process of its own, so that serving the clone does not delay the steers that are being timed.
_SERVE = """
import asyncio, pathlib, sys
from tests.fakes.service import FakeService
async def main():
    print((await FakeService(pathlib.Path(sys.argv[1])).start()).url, flush=True)
    await asyncio.Event().wait()
asyncio.run(main())
"""


def _large_repository(folder, megabytes):
    git(folder, "init", "-q", "work")
    for number in range(megabytes // 10):
        (folder / f"work/{number}.bin").write_bytes(os.urandom(10**7))
    stored_as_is = ("-c", "core.compression=0", "-c", "core.bigFileThreshold=1m")
    git(folder / "work", *stored_as_is, "add", ".")
    git(folder / "work", "commit", "-qm", "Begin")
    git(folder, "clone", "-q", "--bare", "work", "large.git")


def _median_seconds(output):
    return median(map(float, output.split()[1:]))  # the first opens the connection


async def _steers_until(bot, done):
    run, times = await bot.begin(), []
    await run.next()
    while not done():
        await bot.say(run, "stop")
        run = await bot.begin()
        await run.next()
        await asyncio.sleep(0.1)
        sent = perf_counter()
        await bot.say(run, "Use the other plan.")
        times.append((await run.next()).at - sent)
    return times


async def services(bench):
    megabytes, count = bench.size(500, 10), bench.size(500, 5)
    async with bench.idle() as bot:
        service = FakeService(bot.folder / "service")
        service.folder.mkdir()
        await asyncio.to_thread(_large_repository, service.folder, megabytes)
        server = await asyncio.create_subprocess_exec(
            sys.executable, "-c", _SERVE, service.folder, stdout=subprocess.PIPE
        )
        try:
            url = (await server.stdout.readline()).decode().strip()
            table = f'url = "{url}"\nca_file = "{service.ca_file}"\nheaders = {{ Authorization = "Bearer {TOKEN}" }}'
            bot.configure(f'[services.ops]\n{table}\n[defaults]\nservices = ["ops"]')
            await bot.launch()
            await bot.warm_up()
            run = await bot.begin()
            (await run.next()).call("shell", command=_TIMED.format(options="", url=url, count=count))
            request = await run.next()
            options = f"--cacert {service.ca_file} -H 'Authorization: Bearer {TOKEN}'"
            direct = await asyncio.to_thread(subprocess.getoutput, _TIMED.format(options=options, url=url, count=count))
            added = _median_seconds(request.last) - _median_seconds(direct)
            yield Figure("Added to a read by the proxy, on a warm connection", added, "ms", 0.003)

            before, began = bot.usage.memory_info().rss, perf_counter()
            request.call("shell", command=f"git clone -q --bare {url}/large.git /tmp/large && echo cloned")
            cloning = asyncio.create_task(run.next())
            steering = asyncio.create_task(_steers_until(bot, cloning.done))
            peak = before
            async with asyncio.timeout(10 * PATIENCE):
                while not (await asyncio.wait([cloning], timeout=0.02))[0]:
                    peak = max(peak, bot.usage.memory_info().rss)
            expect(cloning.result().last == "cloned", cloning.result().last)
            yield Figure(f"A clone of {megabytes} MB through it", perf_counter() - began, "s")
            yield Figure("Memory added during that clone", peak - before, "MB")
            steers = await steering
            slow = quantiles(steers * 2, n=100, method="inclusive")[98] if steers else 0
            yield Figure("Steer in another thread meanwhile, 99th percentile", slow, "ms", 0.05)
        finally:
            server.kill()
            await server.wait()
