"""What each command does. A reply that only the caller needs is returned; a change to the thread is posted in it."""

from dataclasses import replace
from typing import cast, get_args

from bot.core import reports
from bot.core.commands import COMMANDS, Command
from bot.core.events import (
    BusyMode,
    ContextCleared,
    MessageReceived,
    ModeSet,
    MuteSet,
    Remembered,
    StopRequested,
    UndoSkipped,
)
from bot.core.policy import MAX_MEMORY_CHARS
from bot.core.posts import notice
from bot.core.priority import SteeringPriority
from bot.core.rules import runs
from bot.core.rules.inbox import put_to_work, record
from bot.core.text import brief, count
from bot.core.transaction import Tx

_PRIORITIES = {"fyi": SteeringPriority.LOW, "urgent": SteeringPriority.URGENT, "now": SteeringPriority.INTERRUPT}
CARRYING_TEXT = ("later", *_PRIORITIES)
FOR_THE_CHANNEL = ("remember", "forget")
_MODES: dict[BusyMode, str] = {
    "steer": "A reply now steers the run.",
    "queue": "A reply now waits as a follow-up.",
    "interrupt": "A reply now stops the run and starts a new one.",
}


def run(tx: Tx, command: Command, message: MessageReceived) -> str:
    name, text, thread = command.name, command.text, tx.thread
    if name in CARRYING_TEXT and (text or message.files):
        priority = _PRIORITIES.get(name, SteeringPriority.NORMAL)
        put_to_work(
            tx, replace(message, text=text, priority=priority, command=name), "queue" if name == "later" else "steer"
        )
        return ""
    record(tx, message, "command")
    if message.files:
        tx.post(notice(f"!{name} takes no files. Attach them to a message of their own."))
    if COMMANDS[name].text == "required" and not text:
        return _needs_text(name)
    if thread.run and name in ("new", "undo", "loop"):
        return f"!{name} needs an idle thread. Wait for the run to end, or stop it first."
    match name:
        case "stop":
            if not runs.request_stop(tx, StopRequested(message.author, message.at)):
                return (
                    "That stop was sent before this run began, so it goes on." if thread.run else "Nothing is running."
                )
        case "restart" if message.at < thread.stopped_at:
            return "That restart was overtaken by a later stop."
        case "restart" if thread.run:
            if not runs.request_stop(tx, StopRequested(message.author, message.at, "restart", text)):
                return "That restart was sent before this run began, so it goes on."
        case "restart":
            runs.restart(tx, message.author, message.at, text)
        case "undo":
            return _undo(tx, message)
        case "loop":
            if text and not (text.isdecimal() and len(text) < 6 and int(text) > 0):
                return "!loop takes a number of iterations, such as !loop 10."
            runs.start(tx, message.author, message.at, job="loop", arguments={"limit": int(text)} if text else {})
        case "new":
            tx.emit(ContextCleared())
            tx.post(notice("The context is cleared. The files are kept."))
        case "mute" if thread.ref.direct:
            return "Every message here is for me, so there is nothing to mute."
        case "mute":
            tx.emit(MuteSet(not thread.muted))
            tx.post(notice("Muted: only mentions count. !mute again undoes this." if thread.muted else "Unmuted."))
        case "mode":
            return _mode(tx, text.lower().strip("\"'`."))
        case "status":
            return reports.status(thread, tx.policy, tx.now)
        case "help":
            return reports.help_text()
    return ""


def _needs_text(name: str) -> str:
    return f"!{name} needs text after it: !{name} {COMMANDS[name].placeholder}"


def _mode(tx: Tx, text: str) -> str:
    if text not in get_args(BusyMode):
        mode = tx.thread.mode or tx.policy.busy_mode
        return f"The mode is {mode}. To change it, send !mode steer, !mode queue or !mode interrupt."
    tx.emit(ModeSet(cast(BusyMode, text)))
    tx.post(notice(f"Mode: {text}. {_MODES[cast(BusyMode, text)]}"))
    return ""


def _undo(tx: Tx, message: MessageReceived) -> str:
    if not tx.thread.undo_points:
        return "There is no run to undo."
    point = tx.thread.undo_points[-1]
    lasting = f"\nThese cannot be undone:\n{reports.listed(point.irreversible, None)}" if point.irreversible else ""
    if point.checkpointed:
        runs.start(tx, message.author, message.at, job="undo", arguments={"run": point.run, "lasting": lasting})
        return ""
    return skip_undo(tx, point.run) + lasting


def skip_undo(tx: Tx, run: str) -> str:
    tx.emit(UndoSkipped(run))
    again = " !undo again goes back one more run." if tx.thread.undo_points else ""
    return f"The last run has no file changes to undo.{again}"


def change_memories(tx: Tx, command: Command, message: MessageReceived) -> str:
    """Runs in the channel's own journal, which outlives its threads."""
    notes = tx.thread.memories
    if command.name == "remember" and not command.text:
        return _needs_text(command.name)
    if message.id in tx.thread.seen:
        return "Done."
    record(tx, message, "command")
    if command.name == "forget":
        tx.emit(Remembered(()))
        return f"Forgot {count(len(notes), 'note')}."
    if sum(map(len, notes)) + len(command.text) > MAX_MEMORY_CHARS:
        return f"Not kept: notes here are limited to {MAX_MEMORY_CHARS:,} characters. Shorten it, or !forget the rest."
    tx.emit(Remembered((*notes, f"{brief(message.author.name)}: {command.text}")))
    return f"Remembered for later runs here ({count(len(notes) + 1, 'note')} in all)."
