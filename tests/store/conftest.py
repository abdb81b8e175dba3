import pytest

from bot.config.settings import Settings
from bot.core.clock import SystemClock
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.store.opening import open_journal
from bot.store.thread import StoredThread

REF = ThreadRef("test", "1", "c")
on_both = pytest.mark.stores("sqlite", "postgres")
on_postgres = pytest.mark.stores("postgres")


def opened(folder, url=None):
    return open_journal(Settings(data_dir=folder, database_url=url))


def stored(journal, ref=REF, clock=None):
    return StoredThread(
        ref, journal, Policy(), clock or SystemClock(), lambda text: text.replace("hunter2", "[secret]")
    )


@pytest.fixture
async def journal(tmp_path, store_url):
    async with opened(tmp_path, store_url) as journal:
        yield journal
