"""Runs that a program starts: what follows them keeps their spec."""

from dataclasses import replace

import pytest

from bot.core import events as e
from bot.core.inputs import TERMINAL, ThreadRef
from bot.core.rules import requests
from bot.core.spec import LoopJob, Role, RunSpec, SequenceTask, TaskJob
from tests.core.rules.table import PEOPLE, Table

IN_PLACE = RunSpec(LoopJob(), agent="claude", folder="/app", sandbox="app", topic="app")
TASKS = tuple(SequenceTask(name, f"do {name}", RunSpec(role=Role(name), topic="roles")) for name in ("first", "last"))


def ended_loop(**options):
    table = Table(**options)
    table.play(lambda tx: requests.start(tx, IN_PLACE, "", PEOPLE["alice"], "key"))
    table.say("stop")
    table.end("stopped")
    return table


def post_everything(table):
    for key in list(table.thread.outbox):
        table.play(lambda tx, key=key: tx.emit(e.PageSent(key, key, tx.now, last=True)))
    for run in list(table.thread.cards):
        table.play(lambda tx, run=run: tx.emit(e.CardClosed(run)))


@pytest.mark.parametrize("text", ["just fix the typo", "!later just fix the typo"])
def test_a_task_that_comes_while_a_loop_is_still_posting_its_end_works_in_its_folder(text):
    table = ended_loop()
    table.say(text, names_bot=True)
    assert table.thread.run.spec == replace(IN_PLACE, job=TaskJob())


@pytest.mark.parametrize("channel", ["a channel", "a dm", TERMINAL])
def test_once_a_loops_process_has_left_a_chat_thread_it_is_like_any_other(channel):
    table = ended_loop(ref=ThreadRef("test", "1", channel, direct=channel != "a channel"))
    post_everything(table)
    table.say("another task", names_bot=True)
    assert table.thread.run.spec.folder == ("/app" if channel == TERMINAL else "")


def sequence():
    table = Table()
    table.play(lambda tx: requests.start_sequence(tx, TASKS, PEOPLE["alice"], "key"))
    table.read()
    return table


def test_a_tasks_follow_up_comes_before_the_next_task_and_joins_its_result():
    table = sequence()
    table.say("!later shorter")
    table.end()
    assert table.thread.run.spec == TASKS[0].spec and table.texts("task") == ["shorter"]
    table.read()
    table.end()
    assert table.thread.run.spec == TASKS[1].spec and table.thread.sequence.results == ["The answer.\n\nThe answer."]


def test_a_line_after_a_stop_does_not_finish_the_stopped_task():
    table = sequence()
    table.say("stop")
    table.say("what happened?")
    table.end("stopped")
    table.read()
    table.end()
    assert table.thread.run is None and table.thread.sequence.remaining == TASKS
