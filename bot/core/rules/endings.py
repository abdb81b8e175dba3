"""Ending a run. Its end and the look at its inbox are one transaction, so no message falls between."""

import math
from dataclasses import dataclass, replace

from bot.core import briefing, reports
from bot.core.buttons import action
from bot.core.events import Cause, RunEnded, RunOutcome, StopRequested, Told
from bot.core.posts import Block, Button, Post, notice
from bot.core.rules import calls, parking, prompts, runs, sequences, withholding, writes
from bot.core.spec import Job, UndoJob
from bot.core.state import MAIN, Run, Thread
from bot.core.text import brief
from bot.core.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: RunOutcome
    answer: str = ""  # the model's, in Markdown
    reason: str = ""  # the bot's own words
    cause: Cause = ""
    next_job: Job | None = None  # of a run that starts at once, ahead of any follow-up


def post_answer(tx: Transaction, answer: str) -> None:
    if answer:
        tx.post(Post("answer", (Block("markdown", answer),)))


def end(tx: Transaction, ending: Ending) -> bool:
    """Ends the run, unless a steer arrived while it was finishing."""
    run = tx.run
    if run.stop is None:
        if ending.outcome == "stopped":
            return False  # the stop was never stored
        if ending.outcome == "completed" and run.pause:
            return False  # or a follow-up, or a loop's next iteration, would start
        post_answer(tx, ending.answer)
        if _must_go_on(tx.thread, ending):
            if tx.thread.contexts[MAIN].answer is not None:
                tx.emit(Told(MAIN, "[More arrived before the run ended.]"))
            return False

    _close_loose_ends(tx)
    if run.stop:
        ending = _stopped(tx, run.stop)
    ended = RunEnded(ending.outcome, ending.reason or ending.answer, ending.cause)
    tx.emit(ended)
    if ending.outcome == "completed":
        _go_on_from(tx, run, ending)
    else:
        _announce(tx, run, ended)
        _deal_with_unread(tx, run)
    return True


def _must_go_on(thread: Thread, ending: Ending) -> bool:
    if isinstance(thread.live_run.spec.job, UndoJob):  # it reads nothing, so a report waits for the next run
        return False
    # A run that is blocked inside a call would only block there again, so what it has not read is parked.
    is_blocked_in_words = ending.outcome == "blocked" and not thread.unfinished_calls()
    return (ending.outcome == "completed" or is_blocked_in_words) and bool(thread.unread())


def _close_loose_ends(tx: Transaction) -> None:
    prompts.withdraw(tx, "the run ended")
    calls.abandon(tx)
    writes.report(tx, MAIN)
    if read_by_workers := [entry for entry in tx.thread.unread() if entry.read_by]:
        ids = tuple(entry.id for entry in read_by_workers)
        tx.emit(Told(MAIN, briefing.messages(read_by_workers), ids))


def _stopped(tx: Transaction, stop: StopRequested) -> Ending:
    if stop.then == "fail":
        return Ending("failed", reason=stop.text)
    reason = f"by {brief(stop.by.name)}" if stop.by else stop.text or "by request"
    tx.emit(Told(MAIN, f"[The run was stopped {reason}. Do not resume that work unless asked to.]"))
    return Ending("stopped", reason=reason)


def _go_on_from(tx: Transaction, run: Run, ending: Ending) -> None:
    if ending.reason:
        tx.post(notice(ending.reason))
    if ending.next_job:
        runs.start(tx, run.requester, run.start.requested_at, replace(run.spec, job=ending.next_job))
    elif tx.thread.entries("followup"):
        runs.start_follow_ups(tx, run)
    else:
        sequences.advance(tx, run)


def _announce(tx: Transaction, run: Run, ended: RunEnded) -> None:
    if run.stop and run.stop.then == "park":  # a call that was just finishing may have queued a file
        withholding.withhold(tx, run.stop.at)
    if ended.outcome == "stopped":
        text = f"🛑 Stopped {ended.text}.\n{reports.calls_at_stop(list(run.calls.values()))}"
        tx.post(replace(notice(text), urgent=True))
        return
    buttons = []
    if ended.outcome == "out of budget":
        buttons.append(Button("Continue", action("continue", run.id, tx.thread.ref), "primary"))
    tx.post(notice(f"{reports.ending_of(ended)}: {ended.text}", *buttons, mentions=(run.requester.id,)))


def _deal_with_unread(tx: Transaction, run: Run) -> None:
    stop = run.stop
    unread = tx.thread.entries("task", "steer", "answer", "followup")
    if stop and stop.by and stop.then == "interrupt" and unread:
        runs.start(tx, stop.by, stop.at, runs.task_after(run), tasks=unread)
    elif stop and stop.by and stop.then == "restart":
        if stop.text:
            _park_until(tx, stop.at)
        runs.restart(tx, stop.by, stop.at, stop.text)
    else:
        _park_until(tx, stop.at if stop and stop.then == "park" else math.inf)
        runs.start_follow_ups(tx, run)


def _park_until(tx: Transaction, moment: float) -> None:
    """What was sent after a stop is not what it was meant for, and follows up."""
    unread = tx.thread.entries("task", "steer", "answer", "followup")
    parking.park(tx, [entry for entry in unread if entry.at <= moment])
    parking.queue(tx, [entry for entry in unread if entry.at > moment])
