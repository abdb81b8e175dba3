import pytest

from tests.failover.fleet import Fleet


@pytest.fixture
async def fleet(chat, model, tmp_path, database_url):
    async with Fleet(chat, model, tmp_path, database_url) as fleet:
        yield fleet
    assert not fleet.tracebacks()
