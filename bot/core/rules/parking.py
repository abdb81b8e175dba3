"""Messages that a run left unread wait, in sight, until someone runs or discards them."""

from collections.abc import Sequence

from bot.core import reports
from bot.core.buttons import action
from bot.core.events import MessageMoved
from bot.core.inputs import Person
from bot.core.posts import Button, notice
from bot.core.rules import prompts, runs
from bot.core.state import Entry
from bot.core.text import brief, count
from bot.core.transaction import Transaction


def park(tx: Transaction, entries: Sequence[Entry], why: str = "") -> None:
    for entry in entries:
        tx.emit(MessageMoved(entry.id, "parked"))
    if entries:
        announce(tx, why)


def announce(tx: Transaction, why: str = "") -> None:
    parked = tx.thread.entries("parked")
    quotes = reports.listed([reports.quote(entry) for entry in parked])
    latest = repr(parked[-1].at)  # so that the buttons act only on what this notice lists
    run = Button("Run", action("run", latest, tx.thread.ref), "primary")
    discard = Button("Discard", action("discard", latest, tx.thread.ref))
    tx.post(notice(f"{why} {count(len(parked), 'message')} parked, unread:\n{quotes}".strip(), run, discard))


def queue(tx: Transaction, entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.fate != "followup":
            tx.emit(MessageMoved(entry.id, "followup"))


def run_parked(tx: Transaction, parked: Sequence[Entry], by: Person, at: float) -> None:
    if tx.thread.run:
        queue(tx, parked)
        prompts.ask_again(tx, "a follow-up arrived")
    else:
        runs.start(tx, by, at, runs.new_task(tx.thread), tasks=parked)


def discard(tx: Transaction, parked: Sequence[Entry], by: Person) -> None:
    for entry in parked:
        tx.emit(MessageMoved(entry.id, "withdrawn"))
    if parked:
        tx.post(notice(f"{brief(by.name)} discarded {count(len(parked), 'parked message')}."))
