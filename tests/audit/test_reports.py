"""`steerbot runs` and `steerbot usage`."""

import csv
import json
import sqlite3
from pathlib import Path

import pytest

from bot.core.events import RunStarted
from bot.store.database import FILE_NAME
from bot.store.ledger import Selection
from bot.store.sqlite import SqliteJournal
from tests.run.test_background import answered

FORMULA = "=1+1;@SUM(A1)"


@pytest.fixture
async def three_runs(bot, chat, model):
    """Alice's is done, Bob's was stopped, and one in her DM is live."""
    chat.fake.users[chat.ids["bob"]]["profile"]["display_name"] = FORMULA
    thread, request = await bot.begin("first")
    request.say("done", cost=0.5)
    await bot.idle(thread)
    thread, request = await bot.begin("second", user="bob")
    request.calls(("decide", {"question": "Which?"}), cost=0.25)
    await bot.post(thread, "Which?")
    await chat.say(thread, "stop")
    await bot.idle(thread)
    direct = await chat.dm("third")
    (await model.next()).calls(("decide", {"question": "Which?"}), cost=1)
    await bot.post(direct.thread, "Which?")
    return thread


async def test_runs_are_filtered_by_channel_person_state_and_day(three_runs, chat, steerbot):
    async def tasks(*options):
        return [run["task"] for run in json.loads((await steerbot("runs", "--json", *options))[1])]

    assert await tasks("--channel", chat.channel.lower()) == ["second", "first"]
    assert await tasks("--channel", f"slack:{chat.channel}", "--person", "@Alice") == ["first"]
    assert await tasks("--person", chat.ids["bob"]) == await tasks("--state", "Stopped") == ["second"]
    assert await tasks("--state", "live") == ["third"] and await tasks("--state", "done", "--limit", "1") == ["first"]
    assert len(await tasks("--since", "7d", "--until", "today")) == 3
    assert await tasks("--until", "2020-01-01") == await tasks("--since", "2999/01/01") == []
    for option, remedy in (("--since=soon", "2027-01-31"), ("--state=odd", "completed"), ("--html", "name it")):
        code, _, error = await steerbot("runs", option)
        assert code == 1 and remedy in error


async def test_usage_adds_up_outlives_its_threads_and_is_safe_in_a_spreadsheet(three_runs, bot, chat, steerbot):
    await bot.host.engine.erase((await bot.handle(three_runs)).ref)
    _, table, _ = await steerbot("usage", "--by", "channel")
    costs = {line.split()[0]: line.split()[-1] for line in table.splitlines()[2:]}
    assert costs[f"slack:{chat.channel}"] == "$0.7500" and costs["total"] == "$1.7500"

    [row] = csv.DictReader((await steerbot("usage", "--csv", "--person", chat.ids["bob"]))[1].splitlines())
    assert (row["name"], row["dollars"], row["input_tokens"]) == ("'=1+1;'@SUM(A1)", "0.25", "100")
    assert row["model"] == bot.env["STEERBOT_MODEL"]
    assert (await steerbot("usage", "--until", "2020-01-01"))[1] == "No usage found.\n"


async def test_usage_from_before_an_upgrade_is_counted(tmp_path):
    db = sqlite3.connect(tmp_path / FILE_NAME)
    db.executescript((Path(__file__).parents[1] / "store/format-2.sql").read_text())
    db.execute("PRAGMA user_version = 2")
    [(tokens,)] = db.execute("SELECT sum(json_extract(event, '$.input_tokens')) FROM journal WHERE kind = 'Spent'")
    db.close()
    async with SqliteJournal.open(tmp_path) as journal:
        assert sum(row.input_tokens for row in await journal.usage(Selection())) == tokens > 0


async def test_the_request_of_any_step_is_what_the_model_was_sent(bot, chat, model, steerbot):
    thread, first = await bot.begin()
    cut = await answered(model, first, "look", what="logs")
    await chat.say(thread, "use staging")
    await cut.closed()
    (second := await model.next()).say("done")
    await bot.idle(thread)
    id = bot.events(RunStarted)[0].id
    for step, sent in (("1", first), ("2", second)):
        shown = json.loads((await steerbot("runs", id, "--step", step))[1])
        assert [each["content"] or None for each in shown["messages"]] == [
            each.get("content") for each in sent.body["messages"]
        ]
        assert [tool["function"]["description"] for tool in shown["tools"]] == [
            tool["function"]["description"] for tool in sent.body["tools"]
        ]
    assert "step 2 of main: done" in (await steerbot("runs", id))[1]
    assert "has 2 steps" in (await steerbot("runs", id, "--step", "3"))[2]


async def test_the_trail_has_every_control_and_protections_from_between_runs(bot, chat, model, steerbot):
    await bot.start("[defaults]\napprovals = 2")
    thread, request = await bot.begin()
    request.say("done")
    await bot.idle(thread)
    for text in ("!protect a b", "!unprotect b", "again"):
        await chat.say(thread, text)
    (await model.next()).call("deploy", what="prod")
    await chat.react(await bot.approval(thread), "✅")
    await chat.say(thread, "!pause")
    await chat.say(thread, "!resume")
    trail = (await steerbot("runs", bot.events(RunStarted)[-1].id))[1]
    for words in ("protected a", "lifted the protection of b", "rules: 2 approvals", "needs more", "paused", "resumed"):
        assert words in trail
