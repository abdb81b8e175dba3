"""What a step costs: alone, beside many others, and as the database and the run grow."""

import asyncio
from contextlib import AsyncExitStack
from statistics import median
from time import perf_counter

from benchmarks.bots import BareLoop, expect
from benchmarks.control import GENERATION
from benchmarks.peer import Nanobot
from benchmarks.report import Figure

_SANDBOXED = "A shell step, with bubblewrap on in every column"


async def steps(bot, tool, count, lines=100):
    """One run on an instant model. Gives the wall and CPU time from each of its answers to the next request."""
    run, times = await bot.begin(), []
    files = f"for n in $(seq {count}); do yes line-$n-of-{run.number} | head -n {lines} > {run.number}.$n.txt; done"
    (await run.next()).call(bot.shell, command=files)
    request = await run.next()
    for number in range(1, count + 1):
        path = f"{run.number}.{number}.txt"
        request.call("read_file", path=path) if tool == "read" else request.call(bot.shell, command=f"cat {path}")
        answered, cpu = perf_counter(), bot.cpu()
        request = await run.next()
        times.append((request.at - answered, bot.cpu() - cpu))
        expect(f"line-{number}-of-{run.number}" in request.last, f"{tool} gave {request.last[:200]!r}")
    await bot.finish(run, request)
    return times


async def in_turn(bench, bots, tool):
    """The median wall and CPU time of a step for each bot. They take turns, so that noise falls on all alike."""
    times = [[] for _ in bots]
    for _ in range(bench.size(5, 1)):
        for bot, own in zip(bots, times, strict=True):
            own += await steps(bot, tool, bench.size(30, 3))
    return [tuple(map(median, zip(*own, strict=True))) for own in times]


async def step(bench):
    if bench.kind is Nanobot:
        async with bench.running() as bot, bench.running(sandbox="bwrap") as confined:
            [read] = await in_turn(bench, [bot], "read")
            shell, sandboxed = await in_turn(bench, [bot, confined], "shell")
        for label, (wall, cpu) in {"A read step": read, "A shell step": shell, _SANDBOXED: sandboxed}.items():
            yield Figure(label, wall, "ms", cpu=cpu)
        return
    async with bench.running() as bot:
        for tool in ("read", "shell"):
            [(wall, cpu)] = await in_turn(bench, [bot], tool)
            yield Figure(f"A {tool} step", wall, "ms", of_peer=0.5, cpu=cpu)
    if bench.kind is not BareLoop:
        yield Figure(_SANDBOXED, wall, "ms", cpu=cpu)


async def _five_generations(bot):
    run = await bot.begin()
    for number in range(4):
        request = await run.next()
        await asyncio.sleep(GENERATION)
        request.call(bot.shell, command=f"echo $((1000 + {number}))")
    request = await run.next()
    expect(all(f"{1000 + number}" in "".join(request.results) for number in range(4)), "a command did not run")
    await asyncio.sleep(GENERATION)
    await bot.finish(run, request)


async def threads(bench):
    """From the first mention to the last answer posted."""
    floor = 5 * GENERATION
    for count, less, of_peer in bench.size([(50, floor, 0.5), (200, 0, 0.4)], [(4, floor, None)]):
        async with bench.running() as bot:
            with bot.timing() as spent:
                ends = await asyncio.gather(*(_five_generations(bot) for _ in range(count)), return_exceptions=True)
        label = f"{count} threads"
        yield Figure(f"{label}, above the floor" if less else label, spent.wall - less, "s", None, of_peer, spent.cpu)
        yield Figure(f"{label}: CPU of the whole machine", spent.machine, "s")
        yield Figure(f"{label}: unanswered", sum(end is not None for end in ends), limit=0)


async def history(bench):
    """Its model's window holds it all, so nothing is cleared or summarised."""
    before, timed = bench.size(500, 5), bench.size(30, 3)
    async with bench.running(max_steps=1000) as bot:
        times = await steps(bot, "read", before + timed, lines=10)
    wall, cpu = map(median, zip(*times[before:], strict=True))
    yield Figure(f"A read step after {before} steps", wall, "ms", 0.02, cpu=cpu)


def fill(db, rows):
    """Copies the one finished thread under new names, as if it had run two days ago."""
    db.execute("BEGIN IMMEDIATE")  # a thread's row may count its journal rows, so the bot must add none meanwhile
    [(present,)] = db.execute("SELECT count(*) FROM journal")
    copies = rows // present
    _copy(db, "journal", copies, seq="NULL", thread="thread || n", run="run || n", message="message || n")
    aged = {"status": "'idle'", "touched": "touched - 2 * 86400", "deadline": "NULL"}
    _copy(db, "threads", copies, key="key || n", id="id || n", **aged)
    db.execute("COMMIT")


def _copy(db, table, copies, **changed):
    """`changed` gives SQL for some columns, in which `n` numbers the copy. Any other keeps what the bot wrote."""
    columns = [name for (name,) in db.execute("SELECT name FROM pragma_table_info(?)", [table])]
    values = [changed.get(name, name) for name in columns]
    numbers = "WITH RECURSIVE copies (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n < ?)"
    insert = f"INSERT INTO {table} ({', '.join(columns)}) SELECT {', '.join(values)} FROM copies, {table}"
    db.execute(f"{numbers} {insert}", [copies])


def _fill_database(bot, rows):
    with bot.database() as db:
        fill(db, rows)


async def journal(bench):
    sizes, bots = (1_000, bench.size(1_000_000, 10_000)), []
    async with AsyncExitStack() as stack:
        for rows in sizes:
            bots.append(bot := await stack.enter_async_context(bench.running()))
            await asyncio.to_thread(_fill_database, bot, rows)
        times = await in_turn(bench, bots, "read")
    for rows, (wall, cpu) in zip(sizes, times, strict=True):
        yield Figure(f"A read step with {rows:,} journal rows", wall, "ms", cpu=cpu)
    yield Figure("The larger journal's step over the smaller's", times[1][0] / times[0][0], "×", 1.2)


async def storage(bench):
    def size():
        return bot.query("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")[0][0]

    each = []
    async with bench.running(max_steps=1000) as bot:
        for count in (20, bench.size(200, 40)):
            before = size()
            await steps(bot, "read", count)
            each.append((size() - before) / count)
            yield Figure(f"Database growth a step, in a run of {count}", each[-1], "kB")
    yield Figure("The longer run's growth a step over the shorter's", each[1] / each[0], "×", 1.2)
