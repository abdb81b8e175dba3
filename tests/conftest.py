import gc
import logging
import os

import pytest

from tests.fakes.model import FakeModel
from tests.fakes.postgres import shared_server
from tests.fakes.site import FakeSite
from tests.fakes.stages.discord import DiscordStage
from tests.fakes.stages.slack import SlackStage
from tests.fakes.stages.terminal import TerminalStage
from tests.rig import Rig, ServedByFork

STAGES = {"slack": SlackStage, "discord": DiscordStage, "terminal": TerminalStage}


def pytest_addoption(parser):
    parser.addoption("--store", choices=("sqlite", "postgres"), default="sqlite", help="the journal of the tests' bots")


def pytest_configure(config):
    config.addinivalue_line("markers", "stores(*names): the journals on which a test runs, whatever --store says")
    # At Python's usual threshold, collecting garbage takes a twentieth of the suite's time.
    gc.set_threshold(50_000)


def pytest_generate_tests(metafunc):
    """`@pytest.mark.on("slack", "discord")` runs a test on those platforms; one without the mark runs on Slack."""
    if "platform_name" in metafunc.fixturenames and (mark := metafunc.definition.get_closest_marker("on")):
        metafunc.parametrize("platform_name", mark.args)
    if "store" in metafunc.fixturenames and (mark := metafunc.definition.get_closest_marker("stores")):
        metafunc.parametrize("store", mark.args)


@pytest.fixture
def store(request):
    return request.config.getoption("store")


@pytest.fixture(scope="session")
def postgres(request):
    """Shared with other tests, so it must not be stopped."""
    is_worker = hasattr(request.config, "workerinput")
    return shared_server(os.getppid() if is_worker else os.getpid())


@pytest.fixture
async def database_url(postgres):
    async with postgres.database() as url:
        yield url


@pytest.fixture
def store_url(store, request):
    """None on SQLite."""
    return request.getfixturevalue("database_url") if store == "postgres" else None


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
async def bot(chat, model, tmp_path, store_url, caplog):
    rig = await Rig(chat, model, tmp_path, store_url).start()
    yield rig
    await rig.stop()
    crashes = [r for r in caplog.get_records("call") if r.exc_info and r.levelno >= logging.WARNING]
    assert not [record for record in crashes if record.name.startswith("bot.")]


@pytest.fixture
async def served(chat, model, tmp_path, store_url):
    process = ServedByFork(chat, model, tmp_path, store_url)
    yield process
    await process.stop()


@pytest.fixture
async def site():
    server = FakeSite()
    await server.start()
    yield server
    await server.close()
