"""What the journal costs in PostgreSQL, beside SQLite. The server is on this machine, and flushes each commit."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack, suppress
from pathlib import Path
from statistics import median

import psutil

from benchmarks import recall
from benchmarks.control import steer_once
from benchmarks.report import Figure
from benchmarks.speed import in_turn, steps
from bot.core.events import Record, Told
from bot.core.inputs import ThreadRef
from bot.core.state import MAIN, Summary
from bot.store.journal import Append
from bot.store.postgres.journal import PostgresJournal
from tests.fakes.postgres import Postgres, sql

_AS_INSTALLED = {"fsync": "on", "full_page_writes": "on", "shared_buffers": "128MB"}


async def _started_server(stack):
    return stack.enter_context(await asyncio.to_thread(Postgres(**_AS_INSTALLED).start))


async def postgres(bench):
    async with AsyncExitStack() as stack:
        server = await _started_server(stack)
        on_sqlite = await stack.enter_async_context(bench.running())
        on_postgres = await stack.enter_async_context(bench.running(database_url=server.url()))

        steers = [[await steer_once(bot) for bot in (on_sqlite, on_postgres)] for _ in range(bench.size(20, 2))]
        for store, times in zip(("SQLite", "PostgreSQL"), zip(*steers, strict=True), strict=True):
            wall, cpu = map(median, zip(*times, strict=True))
            limit = 0.02 if store == "PostgreSQL" else None
            yield Figure(f"Steer to model request, on {store}", wall, "ms", limit, cpu=cpu)

        for tool in ("read", "shell"):
            (floor, floor_cpu), (wall, cpu) = await in_turn(bench, [on_sqlite, on_postgres], tool)
            yield Figure(f"A {tool} step on SQLite", floor, "ms", cpu=floor_cpu)
            yield Figure(f"A {tool} step on PostgreSQL", wall, "ms", cpu=cpu)
            yield Figure(f"A {tool} step on PostgreSQL, above SQLite", wall - floor, "ms", 0.003)

        count = bench.size(80, 3)
        before = await _spent_by(server)
        await steps(on_postgres, "read", count)
        cpu, commits, size = ((new - old) / count for old, new in zip(before, await _spent_by(server), strict=True))
        yield Figure("A read step: the server's CPU", cpu, "ms")
        yield Figure("A read step: flushed commits", commits)
        yield Figure("A read step: the database's growth", size, "kB")


async def _spent_by(server):
    """Seconds of CPU, transactions that wrote, and bytes."""
    totals = "SELECT txid_snapshot_xmax(txid_current_snapshot()), pg_database_size(current_database())"
    cpu = 0
    for process in server.processes():
        with suppress(psutil.NoSuchProcess):  # its parent has its time now
            cpu += sum(process.cpu_times()[:4])
    [(commits, size)] = await sql(server.url(), totals)
    return cpu, commits, size


async def postgres_load(bench):
    """The journal alone, with no engine."""
    async with AsyncExitStack() as stack:
        server = await _started_server(stack)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        journal = await stack.enter_async_context(PostgresJournal.open(server.url(), folder))
        await stack.enter_async_context(journal.own("slack"))
        rows = bench.size(recall.ROWS, recall.QUICK_ROWS)
        await recall.fill(journal, rows // recall.ROWS_A_THREAD)
        await sql(server.url(), "VACUUM ANALYZE")  # as autovacuum would have, by the time that it had grown so far
        async for figure in recall.recalls(journal, f"{rows:,} rows on PostgreSQL"):
            yield figure

        for threads in (1, 200):
            each = bench.size(10_000, 400) // threads
            began, cpu = time.perf_counter(), time.process_time()
            await asyncio.gather(*(_keep_appending(journal, f"{threads}-{number}", each) for number in range(threads)))
            wall, cpu = (
                (spent / (threads * each)) for spent in (time.perf_counter() - began, time.process_time() - cpu)
            )
            yield Figure(f"An append of 1 kB, with {threads} appending at once", wall, "ms", cpu=cpu)


async def _keep_appending(journal, id, count):
    ref = ThreadRef("slack", id, "C")
    for position in range(count):
        record = Record(time.time(), "run", Told(MAIN, "word " * 200))
        await journal.append(Append(ref, position, [record], Summary("live", None, "")))
