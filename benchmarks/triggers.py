"""How quickly a webhook is taken, and how punctually and cheaply many schedules are kept."""

import asyncio
import json
import re
import time
from statistics import median

import aiohttp

from benchmarks.bots import ANSWER, expect, poll
from benchmarks.report import Figure

_SECRET = "benchmark-hook-secret-0123"


def _table(bot, name, *keys):
    lines = [f'channel = "{bot.stage.name}:{bot.stage.channel}"', f'owner = "{bot.stage.ids["alice"]}"', *keys]
    return "\n".join([f"[triggers.{name}]", 'task = "Look."', f'secret = "{_SECRET}"', *lines, ""])


async def webhooks(bench):
    requests = asyncio.Queue()
    async with bench.idle() as bot, aiohttp.ClientSession(headers={"Authorization": f"Bearer {_SECRET}"}) as session:
        await bot.launch(toml=_table(bot, "each", "max_threads = 1000") + _table(bot, "storm"), webhook_port=0)
        await bot.warm_up()
        bot.model.auto = requests.put_nowait
        port = re.search(r"Taking webhooks on \S+, port (\d+)", bot.log)[1]

        async def send(name, number):
            payload = {"status": "firing", "number": number, "details": "x" * 2_000}
            async with session.post(f"http://127.0.0.1:{port}/hooks/{name}", json=payload) as reply:
                expect(reply.status == 202, f"a webhook got {reply.status}")

        acknowledged, asked = [], []
        for number in range(bench.size(30, 2)):
            sent = time.perf_counter()
            await send("each", number)
            acknowledged.append(time.perf_counter() - sent)
            request = await requests.get()
            expect(f'"number": {number},' in request.last, "the model was not given the event")
            asked.append(request.at - sent)
            request.say(ANSWER)
            await asyncio.sleep(0.2)
        yield Figure("Webhook to its acknowledgement", median(acknowledged), "ms", 0.02)
        yield Figure("Webhook to model request", median(asked), "ms", 0.1)

        size, before = bench.size(1_000, 20), _runs(bot)
        with bot.timing() as spent:
            await asyncio.gather(*(send("storm", number) for number in range(size)))
        yield Figure(f"{size:,} alerts at once, until all are stored", spent.wall, "s", cpu=spent.cpu)
        yield Figure("Threads that they open", _runs(bot) - before, limit=5)


def _runs(bot):
    return bot.query("SELECT count(*) FROM journal WHERE kind = 'RunStarted'")[0][0]


def _stored(bot, number, due):
    """As an approved `schedule` call leaves it: a quiet hourly check, whose time after `due` is an hour away."""
    timing = {"cron": f"{int(due // 60 - 1) % 60} * * * *", "timezone": "Europe/Berlin"}
    schedule = {"name": f"schedule-{number}", "platform": bot.stage.name, "channel": bot.stage.channel}
    schedule |= {"owner": {"id": bot.stage.ids["alice"], "name": "alice"}, "task": "Look.", "quiet": True}
    standing = {"since": 0, "schedule": schedule | {"timing": timing}, "timing": timing, "due": due}
    return f"triggers {bot.stage.name}", schedule["name"], json.dumps(standing)


async def schedules(bench, share=60):
    """Of hourly schedules that are spread over the hour, a sixtieth is due at the same instant."""
    size, idle_seconds = bench.size(10_000, 120), bench.size(20, 1)
    together = size // share
    async with bench.running() as bot:
        await bot.stop()
        due = time.time() + 25 + idle_seconds
        rows = [_stored(bot, number, due + (0 if number < together else 3_600)) for number in range(size)]
        with bot.database() as db:
            db.execute("BEGIN")
            db.executemany("INSERT INTO entries VALUES (?, ?, ?, 0)", rows)
            db.execute("COMMIT")
        await bot.launch()
        await bot.warm_up()
        bot.model.auto = lambda request: request.say("<promise>NOTHING</promise>")
        await asyncio.sleep(due - idle_seconds - 1 - time.time())
        with bot.timing() as spent:
            await asyncio.sleep(idle_seconds)
        expect(time.time() < due, "the bot took too long to start")
        yield Figure(f"Idle CPU with {size:,} schedules", spent.cpu / spent.wall, "%", 0.005)

        await asyncio.sleep(due + 3 - time.time())
        await poll(lambda: len(bot.query("SELECT 1 FROM journal WHERE kind = 'RunEnded' AND at > ?", due)) == together)
        starts = bot.query("SELECT at FROM journal WHERE kind = 'RunStarted' AND at > ?", due - idle_seconds)
        late = [at - due for (at,) in starts]
        expect(len(late) == together and min(late) >= 0, "a schedule fired early, twice or not at all")
        yield Figure(f"Lateness of {together:,} that are due together, median", median(late), "ms")
        yield Figure(f"Lateness of {together:,} that are due together, worst", max(late), "ms", 1)


async def rush(bench):
    """A tenth of them is due at the same instant."""
    async for figure in schedules(bench, share=10):
        if "due together" in figure.label:
            yield figure
