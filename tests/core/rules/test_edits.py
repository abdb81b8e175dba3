"""Every kind of message, edited into every kind, in every state."""

from dataclasses import replace

import pytest

from bot.core.events import MessageDeleted, MessageEdited, RunStarted
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.recall import index_change
from tests.core.rules.table import cells, fate, in_state, posts, said, whispered

INTO = {
    "words": ("new words", {"opens_with_other": False}),
    "mention": ("new words", {"names_bot": True}),
    "to-another": ("new words", {"opens_with_other": True, "names_bot": False}),
    "!later": ("!later new words", {}),
    "!now": ("!now new words", {}),
    "!remember": ("!remember new words", {}),
    "!restart": ("!restart new words", {}),
    "stop": ("stop", {}),
    "empty": ("", {"names_bot": True}),
    "too-long": ("x" * (MAX_MESSAGE_CHARS + 1), {"names_bot": True}),
}
# The message, and what has become of it. "late" is told privately; "same" is rewritten where it waits.
DURING_A_RUN = """
                | words mention to-another !later   !now  !remember !restart stop    empty   too-long
unread steer    | same  same    aside      followup steer command   command  command command declined
read steer      | steer steer   aside      followup steer command   command  command command declined
read task       | steer steer   aside      followup steer command   command  command command declined
unread !now     | steer steer   aside      followup same  command   command  command command declined
follow-up       | steer steer   aside      same     steer command   command  command command declined
parked          | same  same    aside      followup steer command   command  command command declined
answer          | steer steer   steer      followup steer command   command  command command declined
unread aside    | steer steer   same       followup steer command   command  command command declined
read aside      | steer steer   aside      followup steer command   command  command command declined
earlier aside   | -     steer   -          followup steer command   command  command command declined
earlier task    | late  late    late       late     late  command   command  command late    late
earlier answer  | late  late    late       late     late  command   command  command late    late
deleted         | late  late    late       late     late  command   command  command late    late
!remember       | steer steer   aside      followup steer command   command  command command declined
!restart        | steer steer   aside      followup steer command   late     command command declined
bare mention    | steer steer   aside      followup steer command   command  command -       declined
thanks          | steer steer   aside      followup steer command   command  command command declined
declined        | steer steer   aside      followup steer command   command  command command declined
"""
WHEN_IDLE = """
                | words mention to-another !later !now !remember !restart stop    empty   too-long
parked          | same  same    aside      task   task command   command  command command declined
unread aside    | task  task    same       task   task command   command  command command declined
earlier aside   | -     task    -          task   task command   command  command command declined
earlier task    | late  late    late       late   late command   command  command late    late
earlier answer  | late  late    late       late   late command   command  command late    late
!remember       | task  task    aside      task   task command   command  command command declined
!restart        | task  task    aside      task   task command   late     command command declined
bare mention    | task  task    aside      task   task command   command  command -       declined
thanks          | task  task    aside      task   task command   command  command command declined
declined        | task  task    aside      task   task command   command  command command declined
"""
_SENT_DURING_THE_RUN = {
    "unread steer": ("old words", {}),
    "read steer": ("old words", {}),
    "unread !now": ("!now old words", {}),
    "follow-up": ("!later old words", {}),
    "unread aside": ("old words", {"opens_with_other": True}),
    "read aside": ("old words", {"opens_with_other": True}),
    "deleted": ("old words", {}),
    "!remember": ("!remember old words", {}),
    "bare mention": ("", {"names_bot": True}),
    "declined": ("y" * (MAX_MESSAGE_CHARS + 1), {}),
}


def with_message(kind, *, idle=False):
    """A table with a run that has read its task, unless `idle`, and a message of that kind."""
    table = in_state("working", max_steers=9)
    if kind in _SENT_DURING_THE_RUN:
        text, fields = _SENT_DURING_THE_RUN[kind]
        if idle:
            table.end()
        table.say(text, **fields)
        message = table.messages[-1]
        if kind.startswith("read"):
            table.read()
        if kind == "deleted":
            table.delete(message)
        return table, message
    if kind == "read task":
        return table, table.messages[0]
    if kind == "answer":
        table.ask()
        table.say("Red")
        return table, table.messages[-1]
    message = _from_an_earlier_run(table, kind)
    if not idle:
        table.say("the next task")
        table.read()
    return table, message


def _from_an_earlier_run(table, kind):
    match kind:
        case "parked":
            table.say("old words")
            table.end("failed")
        case "earlier answer":
            table.ask()
            table.say("Red")
            table.end()
        case "earlier aside":
            table.say("old words", opens_with_other=True)
            table.read()
            table.end()
        case "thanks":
            table.end()
            table.say("thanks")
        case "!restart":
            table.end()
            table.say("!restart old words")
            table.end()
        case "earlier task":
            table.end()
    return table.messages[-1]


def outcome(events):
    if any(isinstance(event, MessageEdited) for event in events):
        return "same"
    is_late = any("came after I had dealt with" in text for _, text in whispered(events))
    return "late" if is_late else fate(events)


def edit(table, message, into):
    text, fields = INTO[into]
    return table.edit(message, text, **fields)


@pytest.mark.parametrize(
    ("idle", "kind", "into", "expected"),
    [(False, *cell) for cell in cells(DURING_A_RUN)] + [(True, *cell) for cell in cells(WHEN_IDLE)],
)
def test_each_edit_meets_its_fate_once(idle, kind, into, expected):
    table, message = with_message(kind, idle=idle)
    events = edit(table, message, into)
    assert outcome(events) == expected
    text, fields = INTO[into]
    assert table.deliver(replace(message, text=text, edited_at=table.tx.now, **fields)) == []
    if expected != "-" and expected != "late":
        assert not [entry for entry in table.thread.inbox.values() if entry.text == "old words" and not entry.read_by]
    if into == "!remember":
        assert table.notes.thread.memories[-1] == "Alice: new words" and "Remembered" in said(events)


@pytest.mark.parametrize("state", ["question", "approval", "stopping", "capped", "muted", "queue", "interrupt"])
@pytest.mark.parametrize("into", INTO)
@pytest.mark.parametrize("kind", [kind for kind, into, _ in cells(DURING_A_RUN) if into == "words"])
def test_in_every_other_state_an_edit_has_a_fate_and_neither_answers_nor_approves(kind, into, state):
    table, message = with_message(kind)
    match state:
        case "question" | "approval":
            table.read()
            table.ask() if state == "question" else table.request_approval()
        case "capped":
            table.tx.policy = replace(table.tx.policy, max_steers=0)
        case _:
            table.say({"stopping": "stop", "muted": "!mute"}.get(state, f"!mode {state}"))
    result = outcome(edit(table, message, into))
    is_among_people = kind == "earlier aside" and into in ("words", "to-another")
    is_unchanged = (kind, into) == ("bare mention", "empty")
    assert (result == "-") == (is_among_people or is_unchanged) and result != "answer"
    if state == "approval" and result in ("steer", "followup"):
        assert table.thread.run.prompt is None


@pytest.mark.parametrize("kind", [kind for kind, into, _ in cells(DURING_A_RUN) if into == "words"])
def test_an_edit_that_leaves_the_words_as_they_were_starts_nothing(kind):
    table, message = with_message(kind)
    events = table.edit(message, message.text)
    assert events == [] or kind == "declined"
    assert not any(isinstance(event, RunStarted) for event in events)


def test_a_command_is_not_run_again_because_its_spelling_was_mended():
    table = in_state("idle")
    table.say("!mute")
    assert table.edit(table.messages[-1], "!Mute.") == [] and table.thread.muted


def test_an_older_edit_that_arrives_last_changes_nothing():
    table, message = with_message("unread steer")
    table.deliver(replace(message, text="third", edited_at=200))
    table.deliver(replace(message, text="second", edited_at=100))
    assert table.texts("steer") == ["third"]


def test_an_edited_parked_message_is_shown_again_with_its_buttons():
    table, message = with_message("parked", idle=True)
    (notice,) = posts(table.edit(message, "new words"))
    assert "new words" in notice.text and [button.label for button in notice.buttons] == ["Run", "Discard"]


@pytest.mark.parametrize(
    ("kind", "text", "changes"),
    [
        ("unread steer", "new words", ["reword"]),
        ("read task", "new words", ["remove message", "add"]),
        ("read steer", "!later new words", ["remove message", "add"]),
        ("answer", "new words", ["remove message", "add"]),
        ("earlier task", "new words", ["remove message"]),
    ],
)
def test_words_that_were_edited_out_cannot_be_recalled(kind, text, changes):
    table, message = with_message(kind)
    edited = replace(message, text=text, edited_at=100)
    assert [change.action for change in map(index_change, table.deliver(edited)) if change] == changes
    assert table.deliver(edited) == []


def test_deleting_a_message_whose_edit_is_unread_takes_its_first_wording_from_recall_too():
    table, message = with_message("read task")
    table.edit(message, "new words")
    assert MessageDeleted(message.id) in table.delete(message)


def test_deleting_an_edited_message_withdraws_its_latest_version():
    table, message = with_message("follow-up")
    table.edit(message, "!now new words")
    table.delete(message)
    assert table.thread.unread() == [] and table.texts("followup") == []
