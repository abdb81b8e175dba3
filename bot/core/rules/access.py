"""Work that waited is checked again, since whoever asked for it may have lost access meanwhile.

`current` is people as the platform has them now, in place of what was stored with their messages.
"""

from collections.abc import Sequence
from dataclasses import replace

from bot.core import reports
from bot.core.events import MessageMoved, RulesApplied
from bot.core.inputs import Person
from bot.core.policy import Policy
from bot.core.posts import notice
from bot.core.rules import prompts, runs
from bot.core.spec import STEERING_FILE, LoopJob
from bot.core.state import Entry, Thread
from bot.core.text import brief
from bot.core.transaction import Transaction


def people_waiting(thread: Thread) -> list[Person]:
    requester = [thread.run.requester] if thread.run else []
    return [*requester, *(entry.author for entry in _unread(thread))]


def depends_on_groups(person: Person, policy: Policy) -> bool:
    return person != STEERING_FILE and person.id not in policy.allowed


def is_allowed(person: Person, policy: Policy, current: Sequence[Person] = ()) -> bool:
    latest = next((each for each in current if each.id == person.id), person)
    return person == STEERING_FILE or policy.allows(latest)


def recheck(tx: Transaction, current: Sequence[Person] = ()) -> None:
    barred = [entry for entry in _unread(tx.thread) if not is_allowed(entry.author, tx.policy, current)]
    _announce_dropped(tx, [reports.quote(entry) for entry in barred if entry.fate != "aside"])
    for entry in barred:
        tx.emit(MessageMoved(entry.id, "withdrawn"))

    run = tx.thread.run
    if run is None or run.stop:
        return
    if run.rules != tx.policy.rules:
        tx.emit(RulesApplied(tx.policy.rules))
    approvers = [given.by for given in run.prompt.approvals.values()] if run.prompt and run.prompt.closed else []
    if not is_allowed(run.requester, tx.policy, current):
        runs.fail(tx, f"{brief(run.requester.name)}, who started this run, may no longer use this bot.")
    elif approvers and tx.policy.approvals_missing(approvers, run.requester):
        lapsed = [brief(each.name, 30) for each in approvers if not tx.policy.may_approve(each, run.requester)]
        prompts.ask_again(tx, f"{lapsed[0]} may no longer approve" if lapsed else "it now needs more approvals")


def without_barred_guidance(tx: Transaction, loop: LoopJob, current: Sequence[Person]) -> LoopJob:
    """What people said in earlier iterations stands only for as long as they have access."""
    barred = [said for said in loop.standing if said.author and not is_allowed(said.author, tx.policy, current)]
    _announce_dropped(tx, [brief(said.text) for said in barred])
    return replace(loop, standing=tuple(said for said in loop.standing if said not in barred))


def _unread(thread: Thread) -> list[Entry]:
    return [entry for entry in thread.entries("task", "steer", "followup", "parked", "aside") if not entry.read_by]


def _announce_dropped(tx: Transaction, quotes: Sequence[str]) -> None:
    if quotes:
        tx.post(notice(f"Dropped, since whoever wrote it may no longer use this bot:\n{reports.listed(quotes)}"))
