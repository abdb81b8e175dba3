import pytest

from bot.config.settings import Settings
from bot.store.opening import open_journal
from tests.workspace.shelving.pods import Site

both_shelves = pytest.mark.stores("sqlite", "postgres")


@pytest.fixture
async def shelf(store_url, tmp_path):
    async with open_journal(Settings(data_dir=tmp_path / "journal", database_url=store_url)) as journal:
        yield journal.shelf


@pytest.fixture
async def bare_site(shelf, tmp_path):
    """Its pods run no commands."""
    site = Site(tmp_path / "site", shelf)
    yield site
    await site.close()


@pytest.fixture
async def site(shelf, tmp_path, open_workspaces):
    site = Site(tmp_path / "site", shelf, (await open_workspaces()).sandbox)
    yield site
    await site.close()
