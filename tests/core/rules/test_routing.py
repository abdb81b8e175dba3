"""Every kind of message, in every state, from everyone."""

import pytest

from bot.core.commands import COMMANDS
from bot.core.events import RunStarted
from bot.core.inputs import ThreadRef
from bot.core.policy import MAX_ASIDES, MAX_MESSAGE_CHARS
from tests.core.rules.table import FILE, Table, cells, fate, in_state, posts, said, whispered

KINDS = {
    "words": ("use staging", {}),
    "mention": ("use staging", {"names_bot": True}),
    "to another": ("can you look?", {"opens_with_other": True}),
    "file": ("", {"files": (FILE,)}),
    "empty": ("", {"names_bot": True}),
    "too long": ("x" * (MAX_MESSAGE_CHARS + 1), {}),
    "number": ("1", {}),
    "yes": ("yes", {}),
    "thanks": ("thanks!", {}),
    "stop": ("stop", {}),
    "!status": ("!status", {}),
    "!remember": ("!remember tabs", {}),
    "!later": ("!later add tests", {}),
    "!now": ("!now use staging", {}),
    "!now alone": ("!now", {}),
    "!unknown": ("!model x", {}),
    "!undo words": ("!undo the rename", {}),
    "!undo word": ("!undo it", {}),
    "!stop words": ("!stop nginx", {}),
    "path": ("/tmp is full", {}),
}
FATES = """
            | idle     working  question approval stopping capped   muted    queue    interrupt
words       | task     steer    answer   steer    followup followup aside    followup followup
mention     | task     steer    answer   steer    followup followup steer    followup followup
to another  | aside    aside    aside    aside    aside    aside    aside    aside    aside
file        | task     steer    answer   steer    followup followup aside    followup followup
empty       | command  command  command  command  command  command  command  command  command
too long    | declined declined declined declined declined declined declined declined declined
number      | task     steer    answer   steer    followup followup aside    followup followup
yes         | task     steer    answer   command  followup followup aside    followup followup
thanks      | thanks   steer    answer   steer    followup followup aside    followup followup
stop        | command  command  command  command  command  command  command  command  command
!status     | command  command  command  command  command  command  command  command  command
!remember   | command  command  command  command  command  command  command  command  command
!later      | task     followup followup followup followup followup followup followup followup
!now        | task     steer    steer    steer    followup followup steer    steer    steer
!now alone  | command  command  command  command  command  command  command  command  command
!unknown    | command  steer    answer   steer    followup followup aside    followup followup
!undo words | command  steer    answer   steer    followup followup aside    followup followup
!undo word  | command  command  command  command  command  command  aside    command  command
!stop words | command  steer    answer   steer    followup followup aside    followup followup
path        | task     steer    answer   steer    followup followup aside    followup followup
"""
# A plain reply from Bob, in a thread that began with Alice's task or that the bot was called into later.
WHO_STEERS = """
                          | idle  working question approval
began here, new           | aside steer   answer   steer
began here, has addressed | task  steer   answer   steer
joined later, new         | aside aside   aside    aside
joined later, has addressed | task  steer   answer   steer
"""


def send(table, kind, who="alice"):
    text, fields = KINDS[kind]
    return table.say(text, who, **fields)


@pytest.mark.parametrize(("kind", "state", "expected"), cells(FATES))
def test_each_kind_of_message_meets_its_fate_once(kind, state, expected):
    table = in_state(state)
    events = send(table, kind)
    assert fate(events) == expected
    assert table.deliver(table.messages[-1]) == []
    if expected in ("command", "declined") and kind != "stop":
        assert posts(events)


@pytest.mark.parametrize(("kind", "state", "expected"), [cell for cell in cells(FATES) if cell[1] != "idle"])
def test_during_a_run_a_colleague_is_heard_exactly_as_the_requester(kind, state, expected):
    assert fate(send(in_state(state), kind, "bob")) == expected


@pytest.mark.parametrize(("who", "state", "expected"), cells(WHO_STEERS))
def test_who_steers(who, state, expected):
    table = in_state(state, joined_later=who.startswith("joined later"))
    if who.endswith("has addressed"):
        table.say("!status", "bob", names_bot=True)
    assert fate(table.say("wait, don't push", "bob")) == expected


def test_a_colleagues_objection_withdraws_the_approval_and_a_later_tick_runs_nothing():
    table = in_state("approval")
    table.say("wait, don't push", "bob")
    table.react("✅")
    assert table.admit() == "finished" and table.thread.run.calls["c1"].outcome == "held"


def test_an_objection_that_arrives_just_after_the_runs_end_is_not_overheard():
    table = in_state("idle")
    assert fate(table.say("wait, don't push", "bob", at=table.thread.last_run.ended_at - 0.1)) == "task"


def test_where_the_conversation_is_a_whole_channel_only_those_who_join_in_steer():
    assert fate(in_state("working", ref=ThreadRef("test", "c", "c")).say("lunch?", "bob")) == "aside"


def test_in_a_dm_every_message_is_for_the_bot():
    table = in_state("working", ref=ThreadRef("test", "c", "c", direct=True))
    assert fate(table.say("Bob says use staging", opens_with_other=True)) == "steer"


def test_whoever_is_overheard_during_a_run_is_told_once_how_to_steer_and_deny():
    table = in_state("working", joined_later=True)
    ((to, text),) = whispered(table.say("wait", "bob"))
    assert to == "bob" and "mention me" in text and "❌" in text
    assert whispered(table.say("wait!", "bob")) == []
    assert [to for to, _ in whispered(table.say("hm", "carol"))] == ["carol"]


def test_talk_in_an_idle_thread_gets_no_hint_and_only_the_latest_is_kept():
    table = in_state("idle")
    for number in range(MAX_ASIDES + 2):
        assert whispered(table.say(f"chat {number}", "bob")) == []
    assert table.texts("aside") == [f"chat {number}" for number in range(2, MAX_ASIDES + 2)]


def test_talk_is_not_stored_until_the_bot_is_called():
    assert Table().say("lunch?") == []


@pytest.mark.parametrize(
    ("text", "reply"),
    [
        ("!model x", "!model is not a command"),
        ("!stauts", "Did you mean !status [all]?"),
        ("/model gpt", "!model is not a command"),
        ("!set-model x", "!set-model is not a command"),
        ("/undo the rename", "!undo takes no text"),
        ("!mode=queue", "Mode: queue"),
        ("!new topic", "!new takes no text"),
        ("!later", "!later needs text after it: !later TEXT"),
    ],
)
def test_a_slip_in_a_command_starts_no_run_and_gets_its_usage(text, reply):
    events = in_state("idle").say(text)
    assert reply in said(events) and not any(isinstance(event, RunStarted) for event in events)


@pytest.mark.parametrize("state", ["idle", "working", "question", "approval", "stopping"])
@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_is_answered_or_acts_in_every_state(name, state):
    table = in_state(state)
    before = table.thread.run
    events = table.say(f"!{name}")
    assert fate(events) == "command"
    assert posts(events) or table.thread.details_wanted or table.thread.run is not before or before.stop


def test_the_cap_holds_until_someone_presses_steer_now():
    table = in_state("capped")
    table.request_approval()
    (notice,) = posts(table.say("do NOT delete the tests"))
    table.say("!later tidy up")
    assert not posts(table.say("or the docs", "bob")) and [button.label for button in notice.buttons] == ["Steer now"]
    table.click("Steer now", "bob")
    assert [entry.text for entry in table.thread.unread()] == ["do NOT delete the tests", "or the docs"]
    assert table.texts("followup") == ["tidy up"] and table.admit() == "finished"
    assert fate(again := table.say("one more")) == "followup" and "Steer now" in said(again)


def test_steer_now_does_nothing_once_its_run_is_over():
    table = in_state("capped")
    table.say("one too many")
    table.end()
    assert table.click("Steer now") == [] and "no longer applies" in table.reply


def test_past_the_limit_of_waiting_messages_one_is_declined():
    table = in_state("queue", max_waiting=2)
    assert [fate(table.say(f"more {number}")) for number in range(3)] == ["followup", "followup", "declined"]


@pytest.mark.parametrize(("text", "expected"), [("alto", "answer"), ("Stopp", "command"), ("cancel", "command")])
def test_a_foreign_stop_word_that_is_an_option_chooses_it(text, expected):
    table = in_state("working")
    table.ask(options=("Alto", "Bajo", "Cancel"))
    assert fate(table.say(text)) == expected and bool(table.thread.run.stop) == (expected == "command")
