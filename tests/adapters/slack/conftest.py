import asyncio
from contextlib import AsyncExitStack, suppress

import pytest

from tests.fakes.stages.slack import SlackStage


@pytest.fixture
async def stage(request):
    stage = SlackStage(**getattr(request, "param", {"speed": 100}))
    stage.fake.sockets.speed = 1  # or a pause of 30 ms would deliver an event twice
    await stage.start()
    yield stage
    await stage.close()
    assert stage.faults == []


@pytest.fixture
def quick_retries(stage):
    stage.fake.sockets.speed = 100


@pytest.fixture
async def launch(stage, port):
    """Starts an adapter with the given settings, and returns it once it is connected."""

    async def end(task):
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def launch(**settings):
        adapter = stage.adapter(**settings)
        stack.push_async_callback(end, asyncio.create_task(adapter.run(port)))
        await port.until(lambda: "up" in port.links, 10)
        return adapter

    async with AsyncExitStack() as stack:
        yield launch


@pytest.fixture
async def adapter(launch):
    return await launch()


@pytest.fixture
async def thread(stage, port, adapter):
    await stage.mention("begin")
    return port.inputs.pop().thread
