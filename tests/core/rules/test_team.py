"""Pausing, protecting and approving in pairs, as rules."""

from dataclasses import replace

import pytest

from bot.core import events as e
from bot.core import reports
from bot.core.channel_rules import ChannelRules
from bot.core.inputs import Person
from bot.core.paths import MAX_PROTECTED, paths_in
from bot.core.rules import access, pausing
from tests.core.rules.table import POLICY, Table, fate, in_state, said

TWO = ChannelRules(approvals=2)


def test_an_approved_call_waits_out_a_pause():
    table = in_state("approval")
    assert "no further call starts" in said(table.say("!pause", "bob"))
    table.react("✅")
    assert table.admit() == "wait"
    table.say("!resume", "carol")
    assert table.admit() == "started"


@pytest.mark.parametrize("state", ["capped", "interrupt"])
def test_while_a_run_is_paused_every_reply_steers_it(state):
    table = in_state(state)
    table.say("!pause wrong branch")
    assert fate(table.say("use main")) == "steer" and not table.thread.run.stop
    table.say("!resume and hurry")
    assert [entry.text for entry in table.thread.unread()] == ["wrong branch", "use main", "and hurry"]


def test_a_paused_run_does_not_end_and_so_starts_no_follow_up():
    table = in_state("working")
    table.say("!later the next job")
    table.say("!pause")
    assert table.end() == []
    table.say("!resume")
    assert "The answer." in said(table.end()) and table.texts("task") == ["the next job"]


def test_of_a_pause_and_a_resume_the_one_sent_last_decides():
    table = in_state("working")
    table.say("!pause", at=10)
    table.say("!pause", at=12)
    assert "stays paused" in said(table.say("!resume", at=11))
    table.say("!resume", at=14)
    assert "goes on" in said(table.say("!pause", at=13)) and not table.thread.run.pause


def test_a_pause_that_nobody_ends_stops_the_run_and_parks_what_was_said():
    table = in_state("working", wait_timeout=100)
    table.say("!pause look at this")
    assert table.play(pausing.expire) == [] and table.thread.summary.deadline == table.tx.now + 99
    table.tx.now += 100
    table.play(pausing.expire)
    assert "Stopped after a pause that nobody ended" in said(table.end("stopped"))
    assert table.texts("parked") == ["look at this"]


@pytest.mark.parametrize(
    ("typed", "paths"),
    [
        ("./db//migrations/", ["db/migrations"]),
        ("`setup.py`, “my notes.txt” a a", ["setup.py", "my notes.txt", "a"]),
        ("/workspace/docs/** tests/*", ["docs", "tests"]),
        ("app/[id]/page.tsx", ["app/[id]/page.tsx"]),
    ],
)
def test_paths_are_read_as_people_type_them(typed, paths):
    assert paths_in(typed) == paths


@pytest.mark.parametrize("typed", ["/etc", "../x", "a/../..", ".", "/workspace", "*.lock", "a\\b", "a\0", "a" * 256])
def test_a_path_that_cannot_be_protected_spoils_the_whole_command(typed):
    table = in_state("working")
    assert "Nothing was protected: expected" in said(table.say(f"!protect fine {typed}"))
    assert not table.thread.protections


def test_a_thread_has_only_so_many_protections():
    table = in_state("idle")
    table.say("!protect " + " ".join(map(str, range(MAX_PROTECTED))))
    assert "Name a folder" in said(table.say("!protect more")) and len(table.thread.protections) == MAX_PROTECTED


def test_a_protection_steers_past_the_cap_withdraws_an_approval_and_outlives_its_message():
    table = in_state("capped")
    table.request_approval()
    table.react("✅")
    table.say("!protect db", "bob")
    table.delete(table.messages[-1])
    assert table.admit() == "finished" and table.thread.unread()[0].text.endswith("Do not try to: db")
    assert list(table.thread.protections) == ["db"]


@pytest.mark.parametrize(
    ("approvers", "who", "may"),
    [
        ((), "bob", True),
        ((), "alice", True),
        ((), "carol", False),
        (("carol",), "carol", True),
        (("carol",), "alice", False),
    ],
)
def test_only_its_setter_or_an_approver_lifts_a_protection(approvers, who, may):
    table = in_state("working", approvers=approvers)
    table.say("!protect db", "bob")
    table.read()
    table.end()
    table.say("a run of my own", who, names_bot=True)
    reply = said(table.say("!unprotect db/", who))
    assert ("db" not in table.thread.protections) == may and ("Lifted" if may else "Only Bob") in reply


@pytest.mark.parametrize("was_protected", [False, True])
def test_a_lifting_that_arrives_after_a_later_protection_leaves_it(was_protected):
    table = in_state("working")
    if was_protected:
        table.say("!protect db", "bob")
    table.say("!protect db", "bob", at=500)
    assert "before" in said(table.say("!unprotect db", "bob", at=499)) and "db" in table.thread.protections
    table.say("!unprotect db", "bob", at=501)
    assert not table.thread.protections


def test_nobody_lifts_a_channels_protection_in_chat():
    table = in_state("working", rules=ChannelRules(protect=("db",)))
    assert "only the operator" in said(table.say("!unprotect db/old"))
    table.say("!protect db/old")
    assert "still covers db" in said(table.say("!unprotect db/old"))


@pytest.mark.parametrize(
    ("approvers", "ticks", "admission"),
    [
        ((), "alice alice", "wait"),
        ((), "alice mallory", "wait"),
        ((), "bob carol", "wait"),
        ((), "bob alice", "started"),
        (("bob", "carol"), "alice bob", "wait"),
        (("bob", "carol"), "bob bob", "wait"),
        (("bob", "carol"), "carol bob", "started"),
    ],
)
def test_two_approvals_are_two_different_peoples(approvers, ticks, admission):
    table = in_state("approval", approvers=approvers, rules=TWO)
    assert "2 different people must approve" in said(table.events)
    for who in ticks.split():
        table.react("✅", who)
    assert table.admit() == admission


def test_one_denial_beats_an_approval_and_a_new_prompt_starts_from_none():
    table = in_state("approval", rules=TWO)
    table.react("✅")
    table.react("❌", "carol")
    assert table.admit() == "finished"
    table.request_approval()
    table.react("✅", "bob")
    assert table.admit() == "wait"
    table.react("✅")
    assert reports.verdict(table.thread.run.prompt) == "✅ Approved by Bob and Alice."


@pytest.mark.parametrize(("alice_allows", "grants"), [(True, {"example.com"}), (False, set())])
def test_a_grant_needs_as_many_people_as_an_approval(alice_allows, grants):
    table = in_state("working", rules=TWO)
    table.request_approval(grant="example.com")
    if alice_allows:
        table.click("Allow")
    table.react("✅")
    assert not table.thread.grants
    table.click("Allow", "bob")
    assert table.thread.grants == grants and table.admit() == "started"


def test_asking_for_more_approvals_voids_those_and_the_grants_that_had_too_few():
    table = in_state("working")
    table.request_approval(grant="example.com")
    table.click("Allow")
    table.admit()
    table.play(lambda tx: tx.emit(e.CallFinished("c1", "ok", "")))
    table.request_approval()
    table.react("✅")
    table.tx.policy = replace(table.tx.policy, rules=TWO)
    assert e.RulesApplied(TWO) in table.play(access.recheck)
    assert table.admit() == "ask" and not table.thread.grants


def test_a_first_approval_lapses_with_its_givers_right():
    table = in_state("approval", approvers=("alice", "bob", "carol"), rules=TWO)
    table.react("✅")
    table.tx.policy = replace(table.tx.policy, approvers=("bob", "carol"))
    table.react("✅", "bob")
    assert table.admit() == "wait"


def test_a_channels_lists_replace_the_bots_own_and_an_empty_one_lets_nobody_in():
    channels = {"c1": ChannelRules(allowed_users=("dana",)), "c2": ChannelRules(allowed_users=()), "": ChannelRules()}
    policy = replace(POLICY, channels=channels)
    let_in = {
        channel: [id for id in ("alice", "dana") if policy.in_channel(channel).allows(Person(id, id))]
        for channel in ("C1", "C2", "C3")
    }
    assert let_in == {"C1": ["dana"], "C2": [], "C3": ["alice"]}


def test_details_are_of_the_latest_run_and_requests_for_one_share_a_page():
    table = Table()
    assert "no run to show" in said(table.say("!details", names_bot=True))
    table = in_state("idle")
    table.say("!details")
    table.say("!details", "bob")
    assert table.thread.details_wanted == [table.thread.last_run.id] and table.thread.status == "live"
