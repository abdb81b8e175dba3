"""What the release with format 1 left unfinished goes on under this one.

upgrade/make.py tells how each story began. Those in Slack share one `steerbot serve`, each in its own thread.
"""

import asyncio
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import pytest_asyncio

from tests.store.upgrade.snapshot import SAVED, files_of, restore
from tests.store.upgrade.team import TASKS, Team

pytestmark = pytest.mark.asyncio(loop_scope="module")

FORMAT_1_KINDS = {
    *("MessageReceived", "MessageMoved", "MessageEdited", "SteerRaised", "FilesSaved"),
    *("ThreadOpened", "ModeSet", "MuteSet", "ContextCleared", "Remembered", "Noted", "CaughtUp", "UndoSkipped"),
    *("RunStarted", "RunPrepared", "RunBriefed", "RunRecovered", "Checkpointed", "CapAnnounced"),
    *("StopRequested", "RunEnded"),
    *("Told", "WorkerOpened", "WorkerClosed", "ModelReplied", "Spent", "Compacted"),
    *("CallPlanned", "CallStarted", "CallFinished", "PromptOpened", "PromptClosed"),
    *("PostQueued", "PageSent", "PostDropped", "PromptShown", "CardPosted", "CardClosed"),
}


@pytest_asyncio.fixture(scope="module", loop_scope="module", autouse=True)
async def team(tmp_path_factory):
    """It starts first, so that it catches up at Slack's pace while the tests that do not need it run."""
    async with Team.open(tmp_path_factory.mktemp("served")) as team:
        restore(team)
        await team.serve()
        yield team
    assert "Traceback" not in team.log


@pytest_asyncio.fixture(loop_scope="module")
async def untouched(tmp_path):
    """A copy that no process of this release has opened."""
    async with Team.open(tmp_path) as team:
        restore(team)
        yield team


def kinds_in(dump):
    with closing(sqlite3.connect(":memory:")) as db:
        db.executescript(dump.read_text(encoding="utf-8"))
        assert db.execute("PRAGMA user_version").fetchall() == [(1,)]
        return {kind for (kind,) in db.execute("SELECT kind FROM journal")}


def texts_in(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if path.is_file()}


async def test_the_two_dumps_hold_every_kind_of_event_in_format_1():
    dumped = kinds_in(Path(__file__).with_name("format-1.sql")) | kinds_in(SAVED / "steerbot.sql")
    assert dumped == FORMAT_1_KINDS


async def test_every_run_is_listed_as_before_and_can_be_exported(untouched):
    released = untouched.released_runs
    table = await untouched.output("runs", "--limit", "100")
    assert all(run["id"] in table for run in released)

    exports = await asyncio.gather(*(untouched.output("runs", run["id"], "--json") for run in released))
    for run, export in zip(released, map(json.loads, exports), strict=True):
        for field in ("id", "thread", "requester", "outcome", "cost", "task"):
            assert export[field] == run[field]
        assert "RunStarted" in [event["event"] for event in export["events"]]


async def test_a_killed_loop_goes_on_with_its_steering_item_its_first_limit_and_its_standing_steer(untouched):
    process = await untouched.launch("loop")
    resumed = await untouched.request("folder loop")
    assert "new footer" in resumed.last
    assert resumed.text.count("Fix the footer.") == 1

    resumed.say("The footer is fixed. <promise>STEERING:DONE</promise>")
    request = await untouched.request("folder loop")
    assert "TASK-2" in request.last
    assert "Fix the footer." not in (untouched.blog / ".agent/STEERING.md").read_text()

    request.say("Not yet.")
    third = await untouched.request("folder loop")
    assert "write British English" in third.text
    assert third.results == []

    third.say("Not yet.")
    shown, _ = await process.communicate()
    assert "After 3 iterations: 1 done" in shown.decode()
    assert process.returncode == 1


async def test_loop_undo_restores_the_folder_to_before_the_killed_iteration(untouched):
    assert texts_in(untouched.blog) == {"footer.txt": "new footer\n", "draft": ""}
    await untouched.output("loop", "--undo")
    assert texts_in(untouched.blog) == {"footer.txt": "old\n", "part1": ""}


async def test_an_open_approval_runs_its_command_once_when_approved(team):
    thread = team.threads["approval"]
    files = files_of(team, "approval")
    assert texts_in(files) == {"built.txt": "built\n"}

    await team.stage.react(await team.approval(thread), "✅")
    request = await team.request("approval")
    assert "shipped" in request.last

    request.say("It is out.")
    await team.post(thread, "It is out.")
    assert texts_in(files) == {"built.txt": "built\n", "shipped.txt": "shipped\n"}
    assert len(team.said(thread, "tee -a shipped.txt")) == 1


async def test_an_open_question_from_decide_takes_a_click(team):
    thread = team.threads["decide"]
    question = await team.post(thread, "Which region?")
    await team.stage.click(question, question.buttons[1])
    request = await team.request("decide")
    assert request.results == ["alice answered: Asia"]

    request.say("Asia it is.")
    await team.post(thread, "Asia it is.")
    assert len(team.said(thread, "Which region?")) == 1


async def test_an_open_question_from_a_tag_takes_an_options_number(team):
    thread = team.threads["tag"]
    await team.stage.say(thread, "2")
    request = await team.request("tag")
    assert "Postgres" in request.last
    assert "Redis" not in request.last

    request.say("Postgres it is.")
    await team.post(thread, "Postgres it is.")
    assert len(team.said(thread, "Which store?")) == 1


async def test_a_parked_message_starts_a_run_when_run_is_pressed(team):
    (offer,) = [post for post in team.stage.posts(team.threads["parked"]) if "Run" in post.buttons]
    await team.stage.click(offer, "Run")
    request = await team.request("parked")
    assert "update the changelog" in request.last


async def test_a_channels_note_reaches_a_new_thread(team):
    await team.mention("note", TASKS["note"])
    request = await team.request("note")
    assert "we indent with tabs" in request.system


async def test_undo_restores_the_files_to_before_a_finished_run(team):
    thread = team.threads["finished"]
    files = files_of(team, "finished")
    assert texts_in(files) == {"menu.txt": "salad\n", "extra.txt": ""}

    await team.stage.say(thread, "!undo")
    await team.post(thread, "as they were")
    assert texts_in(files) == {"menu.txt": "soup\n", "prices.txt": "4\n"}


async def test_a_second_undo_brings_back_what_the_first_took(team):
    thread = team.threads["undone"]
    files = files_of(team, "undone")
    assert texts_in(files) == {}

    await team.stage.say(thread, "!undo")
    await team.post(thread, "as they were", number=2)
    assert texts_in(files) == {"poem.txt": "roses\n"}


async def test_a_thread_keeps_its_history_and_its_earlier_messages_are_not_read_again(team):
    await team.stage.say(team.threads["called later"], "Which logs?")
    request = await team.request("called later")
    assert "Which logs?" in request.last
    assert "The logs filled it." in request.text
    assert request.text.count("The disk filled at noon.") == 1


async def test_an_answer_that_was_dropped_stays_unsent(team):
    thread = team.threads["refused post"]
    await team.stage.say(thread, "Count again.")
    request = await team.request("refused post")
    request.say("Now there are thirteen.")
    await team.post(thread, "Now there are thirteen.")
    assert not team.said(thread, "There are twelve.")


async def test_an_external_agents_outside_command_runs_once_and_its_session_goes_on(team):
    thread = team.threads["agent"]
    files = files_of(team, "agent")
    assert texts_in(files) == {}

    await team.stage.react(await team.approval(thread), "✅")
    request = await team.request("agent")
    assert "> published" in request.last
    assert request.results == ["pages rendered\n"]  # which only the agent's own session holds
    assert request.text.count(TASKS["agent"]) == 1

    request.say("The site is up.")
    await team.post(thread, "The site is up.")
    assert texts_in(files) == {"published.txt": "published\n"}


async def test_a_loop_in_a_thread_goes_on_with_its_first_limit_and_its_standing_steer(team):
    thread = team.threads["thread loop"]
    resumed = await team.request("thread loop")
    assert "half of part 2" in resumed.last

    resumed.say("Not yet.")
    third = await team.request("thread loop")
    assert "never use jQuery" in third.text
    assert third.results == []
    await team.post(thread, "Iteration 3 of 3")

    third.call("shell", command="cat part2; git log --format=%s")
    request = await team.request("thread loop")
    assert request.last.count("half of part 2") == 1
    assert "TASK-1: Part 1" in request.last

    request.say("Not yet.")
    await team.post(thread, "used its 3 iterations")
