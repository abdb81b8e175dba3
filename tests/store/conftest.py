import sqlite3
from contextlib import closing

import pytest

from bot.config.settings import Settings
from bot.core.clock import SystemClock
from bot.core.inputs import ThreadRef
from bot.core.policy import Policy
from bot.store.opening import open_journal
from bot.store.thread import StoredThread
from tests.fakes.postgres import sql

REF = ThreadRef("test", "1", "c")
on_both = pytest.mark.stores("sqlite", "postgres")
on_sqlite = pytest.mark.stores("sqlite")
on_postgres = pytest.mark.stores("postgres")


def opened(folder, url=None):
    return open_journal(Settings(data_dir=folder, database_url=url))


def stored(journal, ref=REF):
    return StoredThread(ref, journal, Policy(), SystemClock(), lambda text: text.replace("hunter2", "[secret]"))


async def change(folder, url, statement):
    """Behind the journal's back. Returns the rows."""
    if url:
        return await sql(url, statement)
    with closing(sqlite3.connect(folder / "steerbot.db", isolation_level=None)) as db:
        return db.execute(statement).fetchall()


@pytest.fixture
async def journal(tmp_path, store_url):
    async with opened(tmp_path, store_url) as journal:
        yield journal
