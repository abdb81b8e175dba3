import pytest

from tests.failover.fleet import Fleet
from tests.fakes.wire import Wire
from tests.services.conftest import service  # noqa: F401 (a fixture)


@pytest.fixture
async def fleet(chat, model, tmp_path, database_url):
    async with Fleet(chat, model, tmp_path, database_url) as fleet:
        yield fleet
    assert not fleet.tracebacks()


@pytest.fixture
def store():
    return "postgres"


@pytest.fixture
async def network(bot):
    """Between the bot in this process and its database. No lease runs out while it is silent."""
    async with Wire(bot.database_url) as wire:
        await bot.start(database_url=wire.url, lease_seconds=300)
        yield wire
        wire.mend()
        await bot.stop()
