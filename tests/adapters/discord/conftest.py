import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from tests.fakes.stages.discord import DiscordStage


@asynccontextmanager
async def running(stage, port):
    adapter = stage.adapter()
    task = asyncio.create_task(adapter.run(port))
    try:
        await stage.ready()
        yield adapter
    finally:
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task


@pytest.fixture
async def stage(request):
    stage = DiscordStage(**getattr(request, "param", {}))
    await stage.start()
    yield stage
    await stage.close()
    assert stage.faults == []


@pytest.fixture
async def adapter(stage, port):
    async with running(stage, port) as adapter:
        yield adapter


@pytest.fixture
async def thread(stage, port, adapter):
    await stage.mention("fix the build")
    return port.inputs.pop().thread
