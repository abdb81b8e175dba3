import gc
import logging

import pytest

from tests.fakes.model import FakeModel
from tests.fakes.site import FakeSite
from tests.fakes.stages.discord import DiscordStage
from tests.fakes.stages.slack import SlackStage
from tests.fakes.stages.terminal import TerminalStage
from tests.rig import Rig, ServedByFork

STAGES = {"slack": SlackStage, "discord": DiscordStage, "terminal": TerminalStage}


def pytest_configure():
    # At Python's usual threshold, collecting garbage takes a twentieth of the suite's time.
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    """`@pytest.mark.on("slack", "discord")` runs a test on those platforms; one without the mark runs on Slack."""
    if "platform_name" in metafunc.fixturenames and (mark := metafunc.definition.get_closest_marker("on")):
        metafunc.parametrize("platform_name", mark.args)


@pytest.fixture
def platform_name():
    return "slack"


@pytest.fixture
def wire():
    return "openai"


@pytest.fixture
async def chat(platform_name):
    stage = STAGES[platform_name]()
    await stage.start()
    yield stage
    await stage.close()
    assert not stage.faults


@pytest.fixture
async def model(wire):
    server = FakeModel(wire)
    await server.start()
    yield server
    await server.close()
    assert not server.faults


@pytest.fixture
async def bot(chat, model, tmp_path, caplog):
    rig = await Rig(chat, model, tmp_path).start()
    yield rig
    await rig.stop()
    crashes = [r for r in caplog.get_records("call") if r.exc_info and r.levelno >= logging.WARNING]
    assert not [record for record in crashes if record.name.startswith("bot.")]


@pytest.fixture
async def served(chat, model, tmp_path):
    process = ServedByFork(chat, model, tmp_path)
    yield process
    await process.stop()


@pytest.fixture
async def site():
    server = FakeSite()
    await server.start()
    yield server
    await server.close()
