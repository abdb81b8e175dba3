"""Every story of tests/store/test_upgrade.py goes on just as well after its data folder is moved into PostgreSQL."""

from contextlib import asynccontextmanager

import pytest_asyncio

from tests.store.test_upgrade import *  # noqa: F403
from tests.store.upgrade.snapshot import restore
from tests.store.upgrade.team import Team


@asynccontextmanager
async def moved(folder, postgres):
    async with postgres.database() as url, Team.open(folder) as team:
        restore(team)
        team.configure(database_url=url)
        assert "Moved and checked" in await team.output("move-data")
        (team.data / "steerbot.db").unlink()
        yield team


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def team(tmp_path_factory, postgres):
    async with moved(tmp_path_factory.mktemp("served"), postgres) as team:
        await team.serve()
        yield team
    assert "Traceback" not in team.log


@pytest_asyncio.fixture(loop_scope="module")
async def untouched(tmp_path, postgres):
    async with moved(tmp_path, postgres) as team:
        yield team
