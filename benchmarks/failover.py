"""How long a platform goes without a leader, from the fault until a run's next model request."""

import asyncio
import tempfile
import time
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks.bots import PATIENCE, expect
from benchmarks.report import Figure
from tests.conftest import STAGES
from tests.failover.fleet import Fleet
from tests.fakes.model import FakeModel
from tests.fakes.postgres import Postgres

_TARGETS = {"shutdown": None, "crash": 10, "freeze": 20, "partition": 20}


async def failover(bench):
    with Postgres(fsync="on") as server:
        for fault, target in _TARGETS.items():
            seconds = [await _take_over(bench, server, fault, number) for number in range(bench.size(4, 1))]
            yield Figure(f"Takeover after a {fault}, worst of {len(seconds)}", max(seconds), "s", target)


async def _take_over(bench, server, fault, number):
    async with AsyncExitStack() as stack:
        stage, model = STAGES[bench.platform](), FakeModel()
        for fake in (stage, model):
            await fake.start()
            stack.push_async_callback(fake.close)
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        url = await stack.enter_async_context(server.database())
        fleet = await stack.enter_async_context(Fleet(stage, model, folder, url))
        leader, standby = await fleet.pair(lease_seconds=bench.size(8, 2))
        await standby.answers("/ready", 200)
        await leader.begin("the job")
        await _just_after_a_renewal(fleet)
        await asyncio.sleep(number / 16)  # the standby looks four times a second
        began = time.perf_counter()
        fleet.strike(leader, fault)
        async with asyncio.timeout(PATIENCE):
            request = await model.next()
        expect("the job" in request.text and await standby.leads(), "the standby did not resume the run")
        return request.at - began


async def _just_after_a_renewal(fleet):
    """The worst moment for a fault."""
    before = await fleet.sql("SELECT renewed_at FROM leases")
    while await fleet.sql("SELECT renewed_at FROM leases") == before:
        await asyncio.sleep(0.01)
