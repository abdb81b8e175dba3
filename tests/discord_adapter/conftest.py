import asyncio
from contextlib import asynccontextmanager, suppress

import pytest

from tests.stages.base import Watched
from tests.stages.discord import DiscordStage


class RecordingPort(Watched):
    """Like the engine, it knows a thread once the bot is addressed in it."""

    def __init__(self):
        super().__init__()
        self.items, self.states, self.threads = [], [], set()
        self.reply = self.error = self.gate = None

    async def submit(self, item):
        if gate := self.gate:
            self.gate = None
            await gate.wait()
        if self.error:
            raise self.error
        if getattr(item, "names_bot", False):
            self.threads.add(item.thread)
        self.items.append(item)
        self.changed()
        return self.reply

    async def knows(self, thread):
        return thread in self.threads

    def connected(self):
        self.states.append("up")
        self.changed()

    def disconnected(self):
        self.states.append("down")
        self.changed()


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
def port():
    return RecordingPort()


@pytest.fixture
async def adapter(stage, port):
    async with running(stage, port) as adapter:
        yield adapter


@pytest.fixture
async def thread(stage, port, adapter):
    await stage.mention("fix the build")
    return port.items.pop().thread
