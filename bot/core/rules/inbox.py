"""Putting a message to work: as a task, a steer or a follow-up."""

from dataclasses import replace

from bot.core.events import BusyMode, CapAnnounced, Fate, MessageReceived, StopRequested
from bot.core.posts import notice
from bot.core.rules import prompts, runs
from bot.core.text import brief
from bot.core.transaction import Tx

_CAP_REACHED = (
    "This run has had its {cap} steers, so further replies wait as follow-ups until it ends. "
    "To change course now, use !restart or stop."
)


def record(tx: Tx, message: MessageReceived, fate: Fate) -> None:
    tx.emit(replace(message, fate=fate))


def put_to_work(tx: Tx, message: MessageReceived, mode: BusyMode) -> None:
    """The routing table's last five rows."""
    thread, run = tx.thread, tx.thread.run
    if message.at < thread.stopped_at:  # it was overtaken by the stop that was meant for it
        record(tx, message, "followup")
        runs.park(tx, [thread.inbox[message.id]])
    elif run is None:
        runs.start(tx, message.author, message.at)
        record(tx, message, "task")
    elif _waiting(tx) >= tx.policy.max_waiting:
        decline(tx, message, f"{tx.policy.max_waiting} messages are already waiting here. Send it again later.")
    elif mode == "queue" or run.stop or run.start.job == "undo":
        _follow_up(tx, message)
    elif mode == "interrupt":
        _follow_up(tx, message)
        runs.request_stop(tx, StopRequested(message.author, max(message.at, run.start.requested_at), "interrupt"))
    elif len(thread.entries("steer")) < tx.policy.max_steers:
        record(tx, message, "steer")
        prompts.withdraw(tx, f"{brief(message.author.name, 30)} steered the run")
    else:
        _follow_up(tx, message)
        if not run.cap_announced:
            tx.emit(CapAnnounced())
            tx.post(notice(_CAP_REACHED.format(cap=tx.policy.max_steers)))


def _waiting(tx: Tx) -> int:
    return sum(not entry.read_by for entry in tx.thread.entries("steer", "followup", "parked"))


def _follow_up(tx: Tx, message: MessageReceived) -> None:
    record(tx, message, "followup")
    prompts.ask_again(tx, "a follow-up arrived")


def decline(tx: Tx, message: MessageReceived, why: str) -> None:
    record(tx, replace(message, text=brief(message.text, 200), files=()), "declined")
    tx.post(notice(f"Not taken: “{brief(message.text, 40)}”. {why}", mentions=(message.author.id,)))
