"""An approval whose diff the platform will not take."""

from bot.core.posts import Post, Upload
from bot.core.rules import calls, outbox, prompts
from bot.core.state import MAIN
from tests.core.rules.table import in_state, said

DIFF = Upload("changes.diff", "/uploads/1/changes.diff", 5_000)
LOG = Upload("build.log", "/uploads/2/build.log", 100)


def asking_with_a_diff(*earlier_files):
    table = in_state("working")
    for file in earlier_files:
        table.play(lambda tx, file=file: tx.post(Post("notice", file=file)))
    table.play(lambda tx: calls.plan(tx, MAIN, "deploy", "{}", "prod"))
    table.play(lambda tx: prompts.request_approval(tx, tx.run.calls["c1"], prompts.Evidence(whole_diff=DIFF)))
    return table


def refuse_first(table):
    return table.play(lambda tx: outbox.drop_refused(tx, next(iter(tx.thread.outbox)), "Allow Attach Files."))


def test_an_approval_whose_diff_is_refused_is_closed_and_the_model_is_told_why():
    table = asking_with_a_diff()
    assert "will not run. Allow Attach Files." in said(refuse_first(table))
    assert table.thread.open_prompt is None
    assert table.admit() == "finished"
    assert table.thread.run.calls["c1"].result.startswith("Not run: its diff could not be shown")


def test_the_refusal_of_another_file_leaves_the_approval_open():
    table = asking_with_a_diff(LOG)
    assert "could not attach build.log" in said(refuse_first(table))
    assert table.thread.open_prompt


def test_a_diff_that_is_refused_together_with_another_file_is_asked_about_again():
    table = asking_with_a_diff(LOG)
    table.play(lambda tx: outbox.merge(tx, list(tx.thread.outbox), max_chars=1_000, max_files=3))
    refuse_first(table)
    assert table.admit() == "ask"
    assert [file for outgoing in table.thread.outbox.values() for file in outgoing.post.files] == [LOG]
