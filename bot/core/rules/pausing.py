"""Pausing a run: it starts no call and takes no step until someone resumes it, or until the pause runs out."""

from bot.core.events import RunPaused, RunResumed, StopRequested
from bot.core.inputs import Person
from bot.core.posts import notice
from bot.core.rules import runs
from bot.core.spec import UndoJob
from bot.core.state import Run
from bot.core.text import brief, duration
from bot.core.transaction import Transaction


def can_pause(run: Run) -> bool:
    return not (run.pause or run.stop or isinstance(run.spec.job, UndoJob))


def latest_of(run: Run) -> str:
    """A Resume button ends this pause only, and not one that someone makes after it was drawn."""
    return f"{run.id}.{run.pauses}"


def pause(tx: Transaction, by: Person, at: float) -> str:
    """Returns why there is nothing to pause, if so; as does `resume`. Of the two, the one sent last decides."""
    run = tx.thread.run
    if run is None:
        return "Nothing is running."
    if run.pause:
        tx.emit(RunPaused(by, max(at, run.pause.at), run.pause.until))  # so that no earlier resume ends it
        return "The run is paused already. !resume goes on."
    if not can_pause(run):
        return "This run is about to end, so it cannot be paused."
    if at < max(run.start.requested_at, run.resumed_at):
        return "That pause was sent before this run began or was resumed, so it goes on."
    tx.emit(RunPaused(by, at, until=tx.now + tx.policy.wait_timeout))
    finishing = " What is running will finish." if tx.thread.acting_calls() else ""
    text = (
        f"Paused by {brief(by.name, 30)}: no further call starts.{finishing} Replies are read when the run resumes. "
        f"If nobody resumes it in {duration(tx.policy.wait_timeout)}, it stops."
    )
    tx.post(notice(text))
    return ""


def resume(tx: Transaction, by: Person, at: float) -> str:
    run = tx.thread.run
    if run is None or run.pause is None:
        return "Nothing is paused."
    if at < run.pause.at:
        return "That resume was sent before the latest pause, so the run stays paused."
    tx.emit(RunResumed(by, at))
    tx.post(notice(f"Resumed by {brief(by.name, 30)}."))
    return ""


def expire(tx: Transaction) -> None:
    run = tx.thread.run
    if run and run.pause and tx.now >= run.pause.until:
        latest = max([tx.now, run.start.requested_at, *(entry.at for entry in tx.thread.inbox.values())])
        runs.request_stop(tx, StopRequested(None, latest, text="after a pause that nobody ended"))
