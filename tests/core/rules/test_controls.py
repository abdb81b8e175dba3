"""Every reaction and button, from everyone, in every state."""

import pytest

from bot.core.events import PromptClosed, StopRequested
from tests.core.rules.table import cells, in_state, said, whispered

# Alice asked for the run, Bob and Carol are allowed, and Mallory is not. "told" is a private word and nothing else.
REACTIONS = """
                   | alice    bob      carol  mallory
✅                 | approved told     told   told
👍                 | approved told     told   told
✅ bob approves    | told     approved told   told
✅ mallory approves | told     told     told   approved
❌                 | denied   denied   denied told
👎 mallory approves | denied   denied   denied denied
🛑                 | stopped  stopped  stopped told
"""
BUTTONS = """
          | alice   bob     mallory
1. Red    | applied applied refused
Allow     | applied refused refused
Steer now | applied applied refused
Run       | applied applied refused
Discard   | applied applied refused
Continue  | applied applied refused
"""


def result(events):
    if any(isinstance(event, StopRequested) for event in events):
        return "stopped"
    verdicts = [event.verdict for event in events if isinstance(event, PromptClosed)]
    return verdicts[0] if verdicts else "told" if whispered(events) else "-"


@pytest.mark.parametrize(("row", "who", "expected"), cells(REACTIONS))
def test_a_reaction_on_an_approval_decides_or_its_author_is_told_why_not(row, who, expected):
    emoji, *approvers = row.removesuffix(" approves").split()
    table = in_state("approval", approvers=tuple(approvers))
    assert result(table.react(emoji, who)) == expected
    if expected == "told":
        assert table.react(emoji, who) == [] and table.admit() == "wait"


@pytest.mark.parametrize("state", ["idle", "working", "question", "stopping"])
@pytest.mark.parametrize("emoji", "✅❌")
def test_with_no_approval_open_a_verdict_does_nothing(emoji, state):
    assert in_state(state).react(emoji) == []


@pytest.mark.parametrize(
    ("approvers", "named"), [((), "Only Alice, who started"), (("carol", "oncall"), "Carol, oncall")]
)
def test_whoever_may_not_approve_is_told_who_may_however_they_try(approvers, named):
    table = in_state("working", approvers=approvers)
    table.say("!status", "carol")
    table.request_approval(grant="example.com")
    ((_, on_a_tick),) = whispered(table.react("✅", "bob"))
    table.click("Allow", "bob")
    on_a_click = table.reply
    assert all(named in text for text in (on_a_tick, on_a_click, said(table.say("yes", "bob"))))


def test_a_denial_still_counts_after_the_approval_until_the_action_starts():
    table = in_state("approval")
    table.react("✅")
    table.react("❌", "bob")
    assert table.admit() == "finished" and table.thread.run.calls["c1"].outcome == "denied"


def showing(label):
    table = in_state("capped" if label == "Steer now" else "working")
    match label:
        case "1. Red":
            table.ask()
        case "Allow":
            table.request_approval(grant="example.com")
        case "Steer now":
            table.say("one too many")
        case "Run" | "Discard":
            table.say("!later more")
            table.end("failed")
        case "Continue":
            table.end("out of budget")
    return table


@pytest.mark.parametrize(("label", "who", "expected"), cells(BUTTONS))
def test_a_button_works_once_and_only_for_those_who_may(label, who, expected):
    table = showing(label)
    events = table.click(label, who)
    assert (bool(events), bool(table.reply)) == ((True, False) if expected == "applied" else (False, True))
    if expected == "applied":
        assert table.click(label, who) == [] and "no longer applies" in table.reply
