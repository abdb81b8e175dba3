"""Large values live outside the events, and a thread reads only those that it still needs."""

import base64
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bot.core import events as e
from bot.core.errors import SetupError
from bot.core.fold import replay
from bot.core.inputs import Person, ThreadRef
from bot.core.state import MAIN
from bot.store import codec, images
from bot.store.journal import ValueLost
from bot.store.sqlite import SqliteJournal
from tests.fakes.pictures import picture
from tests.store.conftest import change, on_both, on_sqlite, stored

DM = ThreadRef("slack", "D0ALICE", "D0ALICE")
ALICE = Person("alice", "alice")


def database_in(folder):
    return closing(sqlite3.connect(folder / "steerbot.db", isolation_level=None))


def write_format_2(folder):
    with database_in(folder) as db:
        db.executescript(Path(__file__).with_name("format-2.sql").read_text(encoding="utf-8"))


def urls_in(history):
    parts = [part for message in history if isinstance(message["content"], list) for part in message["content"]]
    return [part["image_url"]["url"] for part in parts if part["type"] == "image_url"]


def step(name):
    """A call whose arguments and output are both long."""
    function = {"name": "look", "arguments": json.dumps({"what": f"{name} " * 1_000})}
    return (
        e.ModelReplied(MAIN, {"role": "assistant", "content": "", "tool_calls": [{"id": name, "function": function}]}),
        e.CallPlanned(name, MAIN, "look", function["arguments"], name, provider_id=name),
        e.CallFinished(name, "ok", f"{name} " * 1_000),
    )


def run(name, *events):
    return e.RunStarted(name, ALICE, 0), *events, e.RunEnded("completed", ""), e.CardClosed(name)


@on_both
async def test_a_value_comes_back_masked_and_only_to_its_own_thread(journal):
    thread = stored(journal, DM)
    key = await thread.save_value(b"\xff\x00 hunter2 \x80")
    assert await thread.value(key) == b"\xff\x00 [secret] \x80"
    with pytest.raises(ValueLost):
        await stored(journal, ThreadRef("slack", "other", "other")).value(key)


@on_sqlite
async def test_a_damaged_value_is_not_given_out(journal, tmp_path):
    key = await journal.save_value(DM, b"POST /deploy")
    (file,) = tmp_path.glob("values/*/*")
    file.write_bytes(b"POST /delete")
    with pytest.raises(ValueLost, match="damaged"):
        await journal.value(DM, key)


@on_both
async def test_removing_a_thread_removes_its_values_and_long_texts(journal, tmp_path, store_url):
    thread = stored(journal, DM)
    await thread.save_value(b"a screenshot")
    await thread.record(*run("r", *step("output")))
    await journal.remove(DM)
    for table in ("journal", "runs", "blobs", "pieces") if store_url else ("journal", "whole_events"):
        assert await change(tmp_path, store_url, f"SELECT count(*) FROM {table}") == [(0,)]
    assert list(tmp_path.glob("values/*")) == []


@on_both
async def test_loading_gives_the_whole_state_without_reading_what_was_compacted_away(journal, tmp_path, store_url):
    thread = stored(journal, DM)
    await thread.record(*run("first", *step("gone"), e.Compacted(MAIN, "summary " * 1_000)))
    steps = [event for name in ("trimmed", "kept1", "kept2", "kept3") for event in step(name)]
    await thread.record(*run("second", *steps, e.Trimmed(MAIN, "old outputs")), *run("third"))
    assert replay(DM, await journal.records(DM.key)) == thread.state

    damage = (
        f"UPDATE {'journal' if store_url else 'whole_events'} SET event = 'unreadable' WHERE event LIKE '%gone gone%'"
    )
    assert len(await change(tmp_path, store_url, f"{damage} RETURNING seq")) == 3
    assert (await journal.load(DM)).state == thread.state


@on_both
async def test_a_request_has_the_newest_images_that_fit_and_a_note_for_each_other(journal, monkeypatch):
    monkeypatch.setattr(images, "MAX_REQUEST_BYTES", 25)
    thread = stored(journal, DM)
    references = [await thread.images.save(f"data:{name}") for name in ("first", "other", "third")]
    await thread.record(e.Told(MAIN, "Look", images=(*references, "stored:deleted")))
    history = thread.state.contexts[MAIN].history
    (message,) = await thread.images.put_into(history)
    assert urls_in([message]) == ["data:other", "data:third"]
    assert "Newer ones" in message["content"][1]["text"]
    assert "is gone" in message["content"][4]["text"]
    assert urls_in(history)[:3] == references


@on_both
async def test_an_image_is_in_no_event_and_reaches_the_model_after_a_restart(bot, model):
    await bot.begin("look", files={"shot.png": picture()})
    await bot.start()
    assert base64.b64encode(picture()).decode() in json.dumps((await model.next()).body)
    assert "base64" not in repr(bot.records)


async def test_format_2_opens_whole_with_205_inline_screenshots(tmp_path):
    write_format_2(tmp_path)
    with database_in(tmp_path) as db:
        for number in range(204):
            url = f"data:image/png;base64,{base64.b64encode(picture(number + 1) * 100).decode()}"
            told = json.dumps({"context": MAIN, "text": "Look", "ids": [], "images": [url]})
            db.execute(
                "INSERT INTO journal (thread, run, at, kind, event) VALUES (?, '', 0, 'Told', ?)", (DM.key, told)
            )
        db.execute("UPDATE threads SET length = length + 204")
        rows = db.execute("SELECT at, run, kind, event FROM journal ORDER BY seq").fetchall()
    before = replay(DM, [e.Record(at, run, codec.decode(kind, event)) for at, run, kind, event in rows])
    size_before = (tmp_path / "steerbot.db").stat().st_size

    async with SqliteJournal.open(tmp_path) as journal:
        thread = stored(journal, DM)
        await thread.load()
        history = await thread.images.put_into(thread.state.contexts[MAIN].history)
        audited = [record.event for record in await journal.records(DM.key)]
    assert len(urls_in(history)) == 205
    assert history == before.contexts[MAIN].history
    assert thread.state.run == before.run
    assert "old1\\nold2" in repr(audited) and "base64" not in repr(audited)
    assert (tmp_path / "steerbot.db").stat().st_size < size_before / 2


@on_sqlite
async def test_a_run_that_format_2_left_waiting_goes_on_with_its_image_and_its_output(bot, chat, model):
    await bot.stop()
    data = bot.folder / "released"
    data.mkdir()
    write_format_2(data)
    await chat.dm("!status")  # so that the platform has the DM
    await bot.start(data_dir=data)
    await chat.dm("not prod")
    await model.until(lambda: model.requests and "not prod" in model.requests[-1].last)
    request = model.requests[-1]
    assert base64.b64encode(picture(9, 9)).decode() in json.dumps(request.body)
    assert "new1\n" in request.results[0] and "new700" in request.results[0]


async def test_format_2_stays_whole_if_its_images_cannot_be_moved(tmp_path):
    write_format_2(tmp_path)
    (tmp_path / "values").touch()
    with database_in(tmp_path) as db:
        before = list(db.iterdump())
        with pytest.raises(SetupError, match="values"):
            async with SqliteJournal.open(tmp_path):
                pass
        assert list(db.iterdump()) == before
