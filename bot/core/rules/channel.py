"""Commands for a whole channel: its notes, and the runs in its threads."""

from collections.abc import Sequence
from dataclasses import replace

from bot.core import reports
from bot.core.buttons import action
from bot.core.commands import Command, usage
from bot.core.events import MessageReceived, Remembered
from bot.core.policy import MAX_MEMORY_CHARS
from bot.core.posts import Button, Post, notice
from bot.core.rules import inbox, routing
from bot.core.state import Thread
from bot.core.text import brief, count
from bot.core.transaction import Transaction

_RUNS_LISTED = 10


def change_notes(tx: Transaction, command: Command, message: MessageReceived) -> str:
    """Runs in the channel's own journal, which outlives its threads."""
    if command.name == "remember" and not command.text:
        return f"!remember needs text after it: {usage('remember')}"
    if message.id in tx.thread.seen:
        return "Done."
    inbox.record(tx, replace(message, source="", files=()), "command")  # a deletion or reaction is for its thread
    reply = _remember(tx, command.text, message) if command.name == "remember" else _forget(tx, command.text)
    return f"{reply} A note takes no files, so they were left out." if message.files else reply


def _remember(tx: Transaction, text: str, message: MessageReceived) -> str:
    notes = tx.thread.memories
    if sum(map(len, notes)) + len(text) > MAX_MEMORY_CHARS:
        return f"Not kept: notes here are limited to {MAX_MEMORY_CHARS:,} characters. Shorten it, or !forget another."
    tx.emit(Remembered((*notes, f"{brief(message.author.name)}: {text}")))
    return f"Remembered for later runs here ({count(len(notes) + 1, 'note')} in all)."


def _forget(tx: Transaction, text: str) -> str:
    notes = tx.thread.memories
    if not text or not notes:
        tx.emit(Remembered(()))
        return f"Forgot {count(len(notes), 'note')}."
    words = _comparable(text)
    matching = [note for note in notes if words and words in _comparable(note)]
    matching = [note for note in matching if _comparable(note).endswith(f": {words}")] or matching
    if len(set(matching)) != 1:
        problem = "Several notes have" if matching else "No note has"
        choices = reports.listed([brief(note, 200) for note in matching or notes], 20)
        return f"{problem} those words, so none was dropped. Give words from one of these:\n{choices}"
    tx.emit(Remembered(tuple(note for note in notes if note not in matching)))
    return f"Forgot “{brief(matching[0], 200)}”."


def _comparable(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'`“”‘’.! ")


def stop_own_run(tx: Transaction, command: Command, message: MessageReceived, *, is_live: bool) -> bool:
    """Whether it stopped one. A command that `is_live` was not found by catch-up, so it cannot predate the run."""
    run = tx.thread.run
    if command.name != "stop" or run is None or run.requester.id != message.author.id:
        return False
    at = max(message.at, run.start.requested_at) if is_live else message.at
    objection = routing.route_slash(tx, tx.thread.ref, command, replace(message, at=at, source=""))
    return not objection


def overview(threads: Sequence[Thread], stopped: int) -> Post:
    """The reply to a stop that stopped something, or else the channel's runs, each with its button."""
    if stopped:
        return notice("Stopping your run." if stopped == 1 else f"Stopping your {stopped} runs.")
    lines = []
    buttons = []
    running = [(thread, thread.run) for thread in threads if thread.run]
    for number, (thread, run) in enumerate(running, 1):
        lines.append(f"{number}. {reports.state_of(run)}: {reports.purpose(thread, run)}")
        buttons.append(Button(f"Stop {number}", action("stop", run.id, thread.ref), "danger"))
    if not lines:
        return notice("Nothing is running in this channel.")
    return notice(f"Runs in this channel:\n{reports.listed(lines, _RUNS_LISTED)}", *buttons[:_RUNS_LISTED])
