from dataclasses import replace

import pytest

from bot.core.inputs import Message, Person, ThreadRef
from bot.core.policy import Policy
from bot.core.rules import access, destinations
from tests.core.rules.table import PEOPLE, cells, in_state, said

SCREENING = """
                      | allowed stranger guest   bot
mention               | taken   refused  refused ignored
dm                    | taken   refused  refused ignored
talk in our thread    | taken   ignored  ignored ignored
stop in our thread    | taken   refused  refused ignored
talk elsewhere        | ignored ignored  ignored ignored
stop elsewhere        | ignored ignored  ignored ignored
"""
AUTHORS = {
    "allowed": Person("a", "a", groups=("team",)),
    "stranger": Person("s", "s"),
    "guest": Person("g", "g", groups=("team",), member=False),
    "bot": Person("b", "b", groups=("team",), bot=True),
}


@pytest.mark.parametrize(("what", "who", "expected"), cells(SCREENING))
def test_whose_message_is_taken(what, who, expected):
    thread = ThreadRef("test", "1", "c", direct=what == "dm")
    message = Message(thread, "m", AUTHORS[who], what.split()[0], 1, names_bot=what == "mention")
    assert destinations.screen(message, Policy(("team",)), in_our_thread="our thread" in what) == expected


def recheck(table, **policy):
    table.tx.policy = replace(table.tx.policy, **policy)
    return table.play(access.recheck)


@pytest.mark.parametrize("state", ["working", "question", "approval"])
def test_a_run_whose_requester_lost_access_ends_with_their_follow_up_and_both_are_named(state):
    table = in_state(state)
    table.say("!later alice's")
    table.say("!later bob's", "bob")
    dropped = said(recheck(table, allowed=("bob",)))
    ended = said(table.end("stopped"))
    assert "alice's" in dropped and "Failed: Alice, who started this run, may no longer use this bot" in ended
    assert table.thread.run is None and table.texts("parked") == ["bob's"]


def test_a_colleague_who_lost_access_loses_only_their_unread_words():
    table = in_state("working")
    table.say("bob's steer", "bob")
    table.say("bob's talk", "bob", opens_with_other=True)
    assert "bob's steer" in said(recheck(table, allowed=("alice",)))
    assert table.thread.run.stop is None and [entry.text for entry in table.thread.inbox.values()] == ["the task"]


def test_an_unspent_approval_from_a_former_approver_is_asked_again():
    table = in_state("approval", approvers=("bob",))
    table.react("✅", "bob")
    recheck(table, approvers=("carol",))
    assert table.admit() == "ask"


def test_someone_who_has_left_the_team_is_judged_as_they_are_now():
    table = in_state("working", allowed=("*",))
    assert table.play(access.recheck) == []
    table.play(lambda tx: access.recheck(tx, [replace(PEOPLE["alice"], member=False)]))
    assert table.thread.run.stop.then == "fail"
