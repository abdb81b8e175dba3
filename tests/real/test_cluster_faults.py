"""The promises hold under traffic while replicas, the database, pods and nodes fail.

make test-cluster ARGS="-k faults -s --faults 200 --fault-seed 7"
"""

import asyncio
import random
import time
from collections import Counter
from contextlib import AsyncExitStack, suppress

import aiohttp
import pytest

from tests.fakes.service import FakeService
from tests.proof.traffic import NO_FAULTS
from tests.real.cluster.faults import Faults, schedule
from tests.real.cluster.pods import plain_pod
from tests.real.cluster.traffic import ClusterTraffic

_STALL_SECONDS = 180
_CUT_SHORT = """SELECT 1 FROM journal WHERE kind = 'CallFinished' AND event LIKE '%"outcome":"may have run"%'"""


@pytest.fixture
async def traffic(release, tmp_path):
    async with AsyncExitStack() as stack:
        servers = [await FakeService(tmp_path / name).start(tls=False) for name in ("site", "service")]
        for server in servers:
            stack.push_async_callback(server.close)
        traffic = ClusterTraffic(release, *servers)
        await release.install()
        yield traffic


async def work_goes_on(model):
    asked = len(model.requests)
    await model.until(lambda: len(model.requests) > asked, _STALL_SECONDS)


@pytest.mark.timeout(0)  # each of its waits has a bound, and their number is an option
async def test_faults_under_traffic_lose_repeat_and_leave_nothing(traffic, release, model, pytestconfig, capsys):
    count, seed = pytestconfig.getoption("faults"), pytestconfig.getoption("fault_seed")
    chance = random.Random(seed)
    names, faults, began = schedule(count, chance), Faults(release, chance), time.monotonic()
    people = asyncio.create_task(traffic.go_on(random.Random(seed)))
    try:
        for name in names:
            await work_goes_on(model)
            await asyncio.sleep(chance.uniform(0, 1.5))
            assert not people.done(), people.exception()
            print(time.strftime("%X"), name, flush=True)
            await getattr(faults, name)()
    finally:
        people.cancel()
        with suppress(asyncio.CancelledError):
            await people
        await faults.heal()
    await traffic.wind_down(_STALL_SECONDS)
    found = await traffic.faults()
    failures = Counter(traffic.shown("Failed: .*"))

    counts = {
        "threads": len(traffic.threads),
        "messages": len(traffic.sent),
        "approved commands": len(traffic.site.writes),
        "approved requests": len(traffic.service.writes),
        "answers": len(traffic.shown("answer-")),
        "calls cut short": len(release.query(_CUT_SHORT)),
        "takeovers": release.log.count("Connected to Slack") - 1,
    }
    with capsys.disabled():
        print(f"\n{count} faults with seed {seed} in {time.monotonic() - began:.0f} s: {dict(Counter(names))}")
        print(f"{counts}\nFailed runs: {dict(failures)}")
    assert found == NO_FAULTS, f"The journal and the replicas' logs are in {release.folder}"
    # A fault may hold a run up. Only a run that keeps meeting them, and gets nowhere in between, may be given up.
    assert all("I restarted" in failure for failure in failures)
    assert all(counts.values())


@pytest.mark.timeout(400)
async def test_each_check_can_fail(traffic, release, chat, cluster):
    thread = await traffic.begin()
    await traffic.wind_down(_STALL_SECONDS)
    assert await traffic.faults() == NO_FAULTS
    (action,), (answer,) = traffic.deployed(), release.said(thread, "answer-")

    chat.fake.sends_events = False
    await traffic.say(thread)
    for body in (action, "deploy-of-its-own"):
        async with aiohttp.request("POST", f"{traffic.service.url}/deploy", data=body):
            pass
    chat.fake.posts[thread]["again"] = answer
    await asyncio.to_thread(cluster.apply, plain_pod("orphan", release.workspaces, ["sleep", "600"]))
    traffic.collect_seconds = 0
    assert await traffic.faults() == NO_FAULTS | {
        "lost": traffic.sent[-1:],
        "unapproved": ["deploy-of-its-own"],
        "repeated": [action],
        "doubled": traffic.shown(r"answer-[\w-]+")[:1],
        "stray": ["orphan"],
    }

    for key in (answer.id, "again"):
        del chat.fake.posts[thread][key]
    assert (await traffic.faults())["unanswered"]


@pytest.mark.timeout(400)
async def test_a_run_waits_for_a_database_that_goes_while_its_pod_starts(release, model):
    release.values["replicas"] = 1
    release.configure(lease_seconds=60)
    await release.install()
    thread, request = await release.begin()
    await asyncio.to_thread(release.cluster.kubectl, "wait", "--for=delete", "pods", "--all", "-n", release.workspaces)
    request.call("shell", command="echo it ran")
    while await release.has_no_workspace():
        pass
    await asyncio.to_thread(release.postgres.stop)
    await asyncio.sleep(6)
    await asyncio.to_thread(release.postgres.start)
    model.auto = lambda request: request.say(f"Got: {request.last}")
    assert "Got: it ran" in (await release.until(lambda: release.said(thread, ""), thread))[0].text
