"""Work that waited is checked again, since whoever asked for it may have lost access meanwhile."""

from bot.core import reports
from bot.core.events import MessageMoved
from bot.core.inputs import Person
from bot.core.posts import notice
from bot.core.rules import prompts, runs
from bot.core.spec import STEERING_FILE
from bot.core.text import brief
from bot.core.transaction import Transaction


def recheck(tx: Transaction, current: Person | None = None) -> None:
    """`current` is someone as the platform has them now, in place of what was stored with their messages."""

    def is_allowed(person: Person) -> bool:
        latest = current if current and current.id == person.id else person
        return person.id == STEERING_FILE.id or tx.policy.allows(latest)

    waiting = tx.thread.entries("task", "steer", "followup", "parked", "aside")
    barred = [entry for entry in waiting if not entry.read_by and not is_allowed(entry.author)]
    if quotes := [reports.quote(entry) for entry in barred if entry.fate != "aside"]:
        tx.post(notice(f"Dropped, since whoever wrote it may no longer use this bot:\n{reports.listed(quotes)}"))
    for entry in barred:
        tx.emit(MessageMoved(entry.id, "withdrawn"))

    run = tx.thread.run
    if run is None or run.stop:
        return
    approver = run.prompt.closed.by if run.prompt and run.prompt.closed else None
    if not is_allowed(run.requester):
        runs.fail(tx, f"{brief(run.requester.name)}, who started this run, may no longer use this bot.")
    elif approver and not tx.policy.may_approve(approver, run.requester):
        prompts.ask_again(tx, f"{brief(approver.name, 30)} may no longer approve")
