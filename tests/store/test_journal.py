import asyncio
import sqlite3
import stat
import time
from contextlib import closing
from pathlib import Path

import pytest

from bot.core.fold import replay
from bot.store.sqlite import SqliteJournal
from bot.store.thread import StoredThread

REF = ThreadRef("test", "1", "c")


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


async def test_a_platform_has_one_owner(bot, chat):
    with pytest.raises(SetupError, match="already running slack"):
        async with Link.open(bot.engine, chat.adapter()):
            pass


async def test_a_write_to_a_full_database_leaves_no_trace_and_the_next_one_works(tmp_path):
    async with SqliteJournal.open(tmp_path) as journal:
        thread = StoredThread(REF, journal, Policy())
        await journal._query("PRAGMA max_page_count = 30")

        def both(tx):
            tx.emit(ModeSet("queue"))
            tx.emit(Noted("big", "x" * 1_000_000))

        with pytest.raises(StoreError, match="full"):
            await thread.transact(both)
        assert thread.state.mode is None and await journal.records(REF.key) == []
        await thread.transact(lambda tx: tx.emit(ModeSet("interrupt")))
        assert replay(REF, await journal.records(REF.key)).mode == "interrupt"


async def test_a_transaction_that_is_cancelled_while_it_is_written_is_still_whole(tmp_path):
    async with SqliteJournal.open(tmp_path) as journal:
        thread = StoredThread(REF, journal, Policy())
        writing = asyncio.create_task(thread.transact(lambda tx: tx.emit(ModeSet("queue"))))
        await thread.until(lambda: thread.state.mode)
        writing.cancel()
        await asyncio.wait([writing])
        assert replay(REF, await journal.records(REF.key)) == thread.state and thread.state.mode == "queue"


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

    await retention.sweep(bot.link, time.time() - 60)
    assert (await bot.state(idle)).last_run
    await retention.sweep(bot.link, time.time() + 60)
    kept = [bool(await bot.host.journal.records(f"slack:{thread}")) for thread in (idle, parked, live)]
    assert kept == [False, True, True] and not list(bot.folder.glob("data/workspaces/*/files/idle"))
    await chat.say(idle, "hello again", mention=True)
    assert "tabs" in (await model.next()).system


async def test_a_database_of_format_1_opens_whole(tmp_path):
    with closing(sqlite3.connect(tmp_path / "steerbot.db")) as db:
        db.executescript(Path(__file__).with_name("format-1.sql").read_text(encoding="utf-8"))
    async with SqliteJournal.open(tmp_path) as journal:
        (live,), (channel,) = await journal.threads("slack", "live"), await journal.threads("slack", "kept")
        thread = replay(live, await journal.records(live.key))
        assert replay(channel, await journal.records(channel.key)).memories == ("alice: keep 30 days",)
        assert len(await journal.runs("", 10)) == 3 and await journal.next_deadline("slack", 0) == thread.deadline
    assert [entry.text for entry in thread.entries("parked", "task")] == ["archive them", "delete the old ones"]
    assert thread.run.calls[thread.run.open_prompt.opened.owner].title == "deploy old logs"
