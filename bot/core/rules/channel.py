"""Commands for a whole channel: the runs in its threads."""

from collections.abc import Sequence
from dataclasses import replace

from bot.core import reports
from bot.core.buttons import action
from bot.core.commands import Command
from bot.core.events import MessageReceived
from bot.core.posts import Button, Post, notice
from bot.core.rules import routing
from bot.core.state import Thread
from bot.core.transaction import Transaction

_RUNS_LISTED = 10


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
