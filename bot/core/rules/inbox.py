"""Putting a message to work: as a task, a steer or a follow-up."""

from dataclasses import replace

from bot.core.buttons import action
from bot.core.events import CapAnnounced, Fate, MessageDeleted, MessageMoved, MessageReceived, StopRequested
from bot.core.inputs import Person
from bot.core.posts import Button, notice
from bot.core.rules import parking, prompts, runs
from bot.core.spec import BusyMode, UndoJob
from bot.core.state import Entry, Thread
from bot.core.text import brief, count, duration
from bot.core.transaction import Transaction

STALE_SECONDS = 30 * 60


def record(tx: Transaction, message: MessageReceived, fate: Fate) -> None:
    tx.emit(replace(message, fate=fate))


def put_to_work(tx: Transaction, message: MessageReceived, mode: BusyMode) -> None:
    """The routing table's last rows."""
    run = tx.thread.run
    if message.at < tx.thread.stopped_at:  # it was overtaken by the stop that was meant for it
        record(tx, message, "followup")
        parking.park(tx, [tx.thread.inbox[message.id]])
    elif run is None and is_stale(tx, message):
        record(tx, message, "followup")
        why = f"I found this only {duration(tx.now - message.at)} after it was sent, so I have not started on it."
        parking.park(tx, [tx.thread.inbox[message.id]], why)
    elif run is None:
        runs.start(tx, message.author, message.at, runs.new_task(tx.thread))
        record(tx, message, "task")
    elif _waiting(tx.thread) >= tx.policy.max_waiting:
        decline(tx, message, f"{tx.policy.max_waiting} messages are already waiting here. Send it again later.")
    elif mode == "queue" or run.stop or isinstance(run.spec.job, UndoJob):
        _follow_up(tx, message)
    elif run.pause:  # nothing is under way to be interrupted, and resuming reads it all at once
        steer(tx, message)
    elif mode == "interrupt":
        _follow_up(tx, message)
        runs.request_stop(tx, StopRequested(message.author, max(message.at, run.start.requested_at), "interrupt"))
    elif len(tx.thread.entries("steer")) < tx.policy.max_steers:
        steer(tx, message)
    else:
        _follow_up(tx, replace(message, capped=True))
        _announce_cap(tx)


def is_stale(tx: Transaction, message: MessageReceived) -> bool:
    """Whoever asked so long ago may have done the work some other way."""
    return tx.now - max(message.at, message.edited_at) > STALE_SECONDS


def steer(tx: Transaction, message: MessageReceived) -> None:
    record(tx, message, "steer")
    _withdraw_prompt(tx, message.author)


def beside(command: MessageReceived, text: str) -> MessageReceived:
    """What a command tells the model, as a message of its own that no edit or deletion can change."""
    return MessageReceived(f"{command.id}+", command.author, text, command.at, "steer", command=command.command)


def capped(thread: Thread) -> list[Entry]:
    return [entry for entry in thread.entries("followup") if entry.capped]


def steer_past_cap(tx: Transaction, by: Person) -> None:
    for entry in capped(tx.thread):
        tx.emit(MessageMoved(entry.id, "steer"))
    _withdraw_prompt(tx, by)


def decline(tx: Transaction, message: MessageReceived, why: str) -> None:
    record(tx, replace(message, text=brief(message.text, 200), files=()), "declined")
    tx.post(notice(f"Not taken: “{brief(message.text, 40)}”. {why}", mentions=(message.author.id,)))


def withdraw(tx: Transaction, message_id: str) -> None:
    """A message that is deleted, or edited into another kind, is withdrawn if no model has read it."""
    version = tx.thread.versions.get(message_id)
    entry = tx.thread.inbox.get(version.id) if version else None
    if entry and not entry.read_by:
        tx.emit(MessageMoved(entry.id, "withdrawn"))


def delete(tx: Transaction, message_id: str) -> None:
    version = tx.thread.versions.get(message_id)
    withdraw(tx, message_id)
    if version and (version.edited_at or not version.withdrawn):  # withdrawing an edit leaves the earlier wording
        tx.emit(MessageDeleted(message_id))


def _withdraw_prompt(tx: Transaction, by: Person) -> None:
    prompts.withdraw(tx, f"{brief(by.name, 30)} steered the run")


def _waiting(thread: Thread) -> int:
    return sum(not entry.read_by for entry in thread.entries("steer", "followup", "parked"))


def _follow_up(tx: Transaction, message: MessageReceived) -> None:
    record(tx, message, "followup")
    prompts.ask_again(tx, "a follow-up arrived")


def _announce_cap(tx: Transaction) -> None:
    if tx.run.cap_announced:
        return
    tx.emit(CapAnnounced())
    text = (
        f"This run has had its {count(tx.policy.max_steers, 'steer')}, so further replies wait as follow-ups until it "
        "ends. If they cannot wait, Steer now gives them to it at once. To change course, use !restart or stop."
    )
    tx.post(notice(text, Button("Steer now", action("steer", tx.run.id, tx.thread.ref), "primary")))
