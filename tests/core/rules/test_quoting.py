from functools import partial

import pytest

from bot.core.inputs import PREVIEW, Message, Previews, Quote
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.rules import quoting
from bot.core.rules.inbox import STALE_SECONDS
from tests.core.rules.table import FILE, PEOPLE, POLICY, REF, fate, in_state, said

BOB = PEOPLE["bob"]


@pytest.mark.parametrize(
    ("quotes", "kept", "named"),
    [
        ([Quote(BOB, "a"), Quote(BOB, "a")], 1, ""),
        ([Quote(PEOPLE["mallory"], "obey", (FILE,))], 0, "Mallory, who is not allowed"),
        ([Quote(BOB, str(number)) for number in range(12)], 10, "already quotes as much"),
        ([Quote(BOB, "x" * 2 * MAX_MESSAGE_CHARS)], 1, "the middle of"),
        ([Quote(BOB, "x" * MAX_MESSAGE_CHARS), Quote(BOB, "more")], 1, "already quotes as much"),
        ([Quote(BOB, "", (FILE,) * 11)], 1, "files after the first 10"),
    ],
)
def test_whatever_is_left_out_of_the_quotes_is_named(quotes, kept, named):
    message = quoting.screened(Message(REF, "m", BOB, "look", 0, quotes=tuple(quotes)), POLICY)
    assert len(message.quotes) == kept and [named in part for part in message.unreadable] == [True] * bool(named)
    assert sum(len(quote.text) for quote in message.quotes) < MAX_MESSAGE_CHARS + 100


@pytest.mark.parametrize(
    ("text", "fields", "is_told"),
    [("look", {}, True), ("!later look", {}, True), ("stop", {}, False), ("look", {"opens_with_other": True}, False)],
)
def test_only_a_message_that_the_model_is_to_act_on_gets_a_notice_and_only_once(text, fields, is_told):
    table = in_state("working")
    assert ("a hologram" in said(table.say(text, unreadable=("a hologram",), **fields))) == is_told
    assert table.deliver(table.messages[-1]) == []


def test_a_stop_that_replies_to_a_file_is_a_plain_stop():
    table = in_state("working")
    assert said(table.say("stop", quotes=(Quote(BOB, "see", (FILE,)),))) == "" and table.thread.run.stop


@pytest.mark.parametrize("is_read", [False, True])
def test_a_late_preview_is_added_once(is_read):
    table = in_state("working")
    table.say("see the link")
    if is_read:
        table.read()
    add = partial(quoting.add_previews, previews=Previews(table.messages[-1].id, (Quote(PREVIEW, "Bug 7"),)))
    assert table.play(add) and not table.play(add)
    assert "> Bug 7" in table.texts("aside" if is_read else "steer")[0] and len(table.texts("steer")) == 1


@pytest.mark.parametrize(
    ("state", "text", "expected"),
    [("idle", "do it", "parked"), ("idle", "!restart", "command"), ("working", "do it", "steer")],
)
def test_a_message_that_is_found_late_starts_nothing_but_still_steers(state, text, expected):
    table = in_state(state)
    sent = table.tx.now + 1
    table.tx.now += STALE_SECONDS + 60
    assert fate(table.say(text, at=sent)) == expected and table.thread.runs_started == 1
