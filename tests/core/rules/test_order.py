"""Platforms do not deliver in the order sent. These rules go by when things were sent."""

from bot.core.events import PageSent
from bot.core.inputs import Message, Person, ThreadRef
from bot.core.policy import MAX_MESSAGE_CHARS, Policy
from bot.core.rules import endings, prompts, routing
from bot.core.state import MAIN, Thread
from bot.core.transaction import Transaction

REF, ALICE = ThreadRef("test", "1", "c"), Person("a", "alice")


def hear(*messages, tx=None):
    tx = tx or Transaction(Thread(REF), Policy(("*",)), now=100)
    for at, text in messages:
        routing.route(tx, Message(REF, f"m{at}", ALICE, text, at, names_bot=True))
    return tx


def texts(tx, fate):
    return [entry.text for entry in tx.thread.entries(fate)]


def test_steers_are_read_in_the_order_sent():
    assert texts(hear((1, "task"), (3, "second"), (2, "first")), "steer") == ["first", "second"]


def test_a_stop_sent_before_the_task_does_not_stop_it():
    assert hear((2, "task"), (1, "stop")).run.stop is None


def test_a_task_that_its_stop_overtook_is_parked():
    tx = hear((2, "stop"), (1, "task"))
    assert tx.thread.run is None and texts(tx, "parked") == ["task"]


def test_a_message_sent_after_a_stop_starts_the_next_run():
    tx = hear((1, "task"), (2, "steer"), (3, "stop"), (4, "next"))
    endings.end(tx, endings.Ending("stopped"))
    assert texts(tx, "parked") == ["task", "steer"] and texts(tx, "task") == ["next"] and tx.run.stop is None


def test_a_message_sent_before_the_question_was_posted_is_no_answer():
    tx = hear((1, "task"))
    tx.thread.inbox["m1"].read_by.add(MAIN)
    prompts.pose(tx, "owner", MAIN, prompts.Choice("Which?"))
    tx.emit(PageSent(tx.run.prompt.opened.id, "q", at=5, last=True))
    hear((4, "also add tests"), tx=tx)
    assert texts(tx, "steer") == ["also add tests"] and tx.run.prompts[0].verdict == "withdrawn"


def test_a_message_over_the_limit_is_declined_visibly():
    tx = hear((1, "x" * (MAX_MESSAGE_CHARS + 1)))
    (outgoing,) = tx.thread.outbox.values()
    assert tx.thread.run is None and "Attach it as a file" in outgoing.post.blocks[0].text


def test_a_message_from_before_the_question_does_not_become_its_answer_by_an_edit():
    tx = hear((1, "task"), (2, "!later add tests"))
    tx.thread.inbox["m1"].read_by.add(MAIN)
    prompts.pose(tx, "owner", MAIN, prompts.Choice("Which?"))
    tx.emit(PageSent(tx.run.prompt.opened.id, "q", at=5, last=True))
    routing.route(tx, Message(REF, "m2", ALICE, "add tests", 2, names_bot=True, edited_at=6))
    assert texts(tx, "steer") == ["add tests"] and tx.run.prompts[0].verdict == "withdrawn"
