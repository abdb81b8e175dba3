import asyncio
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest

from bot.core.errors import PositionConflict, RecordRefused, SetupError, StoreError
from bot.core.events import ModeSet, Remembered
from bot.core.fold import replay
from bot.core.inputs import ThreadRef
from bot.store import locks
from bot.store.sqlite import SqliteJournal
from tests.store.conftest import REF, on_both, on_sqlite, opened, stored


def write_format_1(folder):
    with closing(sqlite3.connect(folder / "steerbot.db")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text(encoding="utf-8"))


@on_sqlite
async def test_the_data_folder_and_database_are_private(bot):
    await bot.begin()
    data = bot.folder / "data"
    assert [path.name for path in (data, *data.glob("steerbot.db*")) if stat.S_IMODE(path.stat().st_mode) & 0o77] == []


async def test_a_newer_format_is_refused_and_left_as_it_is(tmp_path):
    with closing(sqlite3.connect(tmp_path / "steerbot.db")) as db:
        db.execute("PRAGMA user_version = 99")
    before = (tmp_path / "steerbot.db").read_bytes()
    with pytest.raises(SetupError, match=r"format 99.*Upgrade steerbot"):
        async with SqliteJournal.open(tmp_path):
            pass
    assert (tmp_path / "steerbot.db").read_bytes() == before


async def test_a_file_that_is_no_database_is_named(tmp_path):
    (tmp_path / "steerbot.db").write_text("not a database, but long enough to have been one")
    with pytest.raises(SetupError, match=r"steerbot\.db.*STEERBOT_DATA_DIR"):
        async with SqliteJournal.open(tmp_path):
            pass


@on_both
async def test_a_platform_has_one_owner(bot, chat):
    with pytest.raises(SetupError, match="already running slack"):
        async with bot.host.attach(chat.adapter()):
            pass


async def test_a_write_to_a_full_database_leaves_no_trace_and_the_next_one_works(tmp_path):
    async with SqliteJournal.open(tmp_path) as journal:
        thread = stored(journal)
        await journal._query("PRAGMA max_page_count = 30")

        def both(tx):
            tx.emit(ModeSet("queue"))
            tx.emit(Remembered(("x" * 1_000_000,)))

        with pytest.raises(StoreError, match="full"):
            await thread.transact(both)
        assert thread.state.mode is None and await journal.records(REF.key) == []
        await thread.transact(lambda tx: tx.emit(ModeSet("interrupt")))
        assert replay(REF, await journal.records(REF.key)).mode == "interrupt"


@on_both
async def test_a_transaction_that_is_cancelled_while_it_is_written_is_still_whole(tmp_path, store_url):
    async with opened(tmp_path, store_url) as journal:
        thread = stored(journal)
        writing = asyncio.create_task(thread.transact(lambda tx: tx.emit(ModeSet("queue"))))
        await thread.until(lambda: thread.state.mode)
        writing.cancel()
        await asyncio.wait([writing])
        assert replay(REF, await journal.records(REF.key)) == thread.state and thread.state.mode == "queue"


@on_both
async def test_retention_removes_old_idle_threads_and_never_a_live_or_parked_one(bot, chat, model):
    idle, request = await bot.begin()
    await chat.say(idle, "!remember tabs")
    request.call("write_file", path="idle", content="x")
    (await model.next()).say("done")
    parked, _ = await bot.begin()
    await chat.say(parked, "!later more")
    await chat.say(parked, "stop")
    live, request = await bot.begin()
    request.call("deploy", what="prod")
    await bot.approval(live)
    await bot.idle(idle)
    await bot.idle(parked)

    await bot.connection.retention.sweep(time.time() - 60)
    assert (await bot.state(idle)).last_run
    await bot.connection.retention.sweep(time.time() + 60)
    kept = [bool(await bot.host.journal.records(f"slack:{thread}")) for thread in (idle, parked, live)]
    assert kept == [False, True, True] and not list(bot.folder.glob("data/workspaces/*/files/idle"))
    await chat.say(idle, "hello again", mention=True)
    assert "tabs" in (await model.next()).system


async def test_retention_outlives_a_journal_that_cannot_be_read(bot, monkeypatch, caplog):
    async def refuse(*_, **__):
        raise StoreError("The disk is full.")

    with monkeypatch.context() as patch:
        patch.setattr(bot.host.journal, "threads", refuse)
        await bot.connection.retention.sweep(time.time())
    assert "Cannot look for old threads. The disk is full." in caplog.text


async def test_a_database_of_format_1_opens_whole(tmp_path):
    write_format_1(tmp_path)
    async with SqliteJournal.open(tmp_path) as journal:
        (live,), (channel,) = await journal.threads("slack", "live"), await journal.threads("slack", "kept")
        thread = replay(live, await journal.records(live.key))
        (recalled,) = await journal.recall("deleting old ones", channel, [live.channel], 1)
        assert (recalled.thread, recalled.text) == (live, "delete the old ones")
        assert replay(channel, await journal.records(channel.key)).memories == ("alice: keep 30 days",)
        assert (
            len(await journal.runs("", 10)) == 3 and await journal.next_deadline("slack", 0) == thread.summary.deadline
        )
    assert [entry.text for entry in thread.entries("parked", "task")] == ["archive them", "delete the old ones"]
    assert thread.run.calls[thread.run.open_prompt.opened.owner].title == "deploy old logs"


async def test_a_database_is_not_migrated_under_an_older_process(tmp_path):
    write_format_1(tmp_path)
    with locks.own(tmp_path, "slack"), pytest.raises(SetupError, match="An older steerbot is running slack"):
        async with SqliteJournal.open(tmp_path):
            pass
    with closing(sqlite3.connect(tmp_path / "steerbot.db")) as db:
        assert db.execute("PRAGMA user_version").fetchone() == (1,)


async def test_a_migration_that_fails_leaves_the_old_format_whole(tmp_path):
    write_format_1(tmp_path)
    with closing(sqlite3.connect(tmp_path / "steerbot.db", isolation_level=None)) as db:
        db.execute("""UPDATE journal SET kind = 'Noted', event = '{"key":"unknown","value":1}' WHERE seq = 100""")
        before = list(db.iterdump())
        with pytest.raises(SetupError, match="no note named 'unknown'"):
            async with SqliteJournal.open(tmp_path):
                pass
        assert list(db.iterdump()) == before


@on_both
async def test_an_append_from_a_stale_position_is_refused_and_then_decided_again(tmp_path, store_url):
    async with opened(tmp_path, store_url) as journal:
        first, stale = stored(journal), stored(journal)
        await stale.load()
        await first.record(Remembered(("first",)))

        def add_note(tx):
            tx.emit(Remembered((*tx.thread.memories, "second")))

        with pytest.raises(PositionConflict):
            await stale.transact(add_note)
        assert len(await journal.records(REF.key)) == 1
        await stale.transact(add_note)
        assert replay(REF, await journal.records(REF.key)).memories == ("first", "second")


async def test_a_record_that_is_too_large_fails_no_other_in_its_write(tmp_path):
    async with SqliteJournal.open(tmp_path) as journal:
        database = journal._db
        await database._execute(database._conn.setlimit, sqlite3.SQLITE_LIMIT_LENGTH, 10_000)
        threads = [stored(journal, ThreadRef("test", id, "c")) for id in "abc"]
        for thread in threads:
            await thread.load()
        events = [ModeSet("queue"), Remembered(("x" * 20_000,)), ModeSet("queue")]
        writes = [
            thread.transact(lambda tx, event=event: tx.emit(event))
            for thread, event in zip(threads, events, strict=True)
        ]
        before, refused, after = await asyncio.gather(*writes, return_exceptions=True)
        assert isinstance(refused, RecordRefused)
        assert before is None and after is None
        modes = [replay(thread.ref, await journal.records(thread.ref.key)).mode for thread in threads]
        assert [mode == "queue" for mode in modes] == [True, False, True]
