"""Starting, stopping and ending runs. Ending a run and looking at its inbox are one transaction."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from bot.core import briefing, reports
from bot.core.buttons import action
from bot.core.events import (
    ContextCleared,
    MessageMoved,
    RunEnded,
    RunOutcome,
    RunStarted,
    StopRequested,
    Told,
)
from bot.core.inputs import Person
from bot.core.posts import Block, Button, Post, notice, plain
from bot.core.rules import calls, prompts
from bot.core.state import MAIN, Entry, Run
from bot.core.text import brief, count
from bot.core.transaction import Tx


@dataclass(frozen=True, slots=True)
class Ending:
    outcome: RunOutcome
    answer: str = ""  # the model's, in Markdown
    reason: str = ""  # the bot's own words
    repeat_with: dict[str, Any] | None = None  # arguments for another run of the same job, which starts at once


def start(
    tx: Tx,
    requester: Person,
    at: float,
    tasks: Sequence[Entry] = (),
    *,
    job: str = "task",
    arguments: dict[str, Any] | None = None,
    inherited: str = "",
) -> None:
    id = tx.unique_id("run", tx.thread.runs_started)
    tx.emit(RunStarted(id, requester, at, job, arguments or {}, inherited))
    for entry in tasks:
        tx.emit(MessageMoved(entry.id, "task"))


def start_follow_ups(tx: Tx) -> None:
    """Consecutive ones by one author form one run."""
    if waiting := tx.thread.entries("followup"):
        first = waiting[0]
        start(tx, first.author, first.at, list(takewhile(lambda entry: entry.author.id == first.author.id, waiting)))


def request_stop(tx: Tx, stop: StopRequested) -> bool:
    """Whether it applies to the live run: a stop is only for work that was requested before it was sent."""
    tx.emit(stop)
    if not tx.thread.run or tx.run.stop is None:
        return False
    prompts.withdraw(tx, "the run was stopped")
    return True


def restart(tx: Tx, by: Person, at: float, text: str) -> None:
    """Begins a clean context in an idle thread, from `text` or else from the last task, its steers and what waits."""
    last = tx.thread.last_run
    request = f"{brief(by.name)}: {text}" if text else briefing.request_of(tx.thread, last) if last else ""
    tasks = [] if text else tx.thread.entries("task", "steer", "answer", "followup", "parked")
    interrupted = last and last.stop and last.stop.then == "restart"
    job, arguments = (last.start.job, last.start.arguments) if last and (interrupted or not text) else ("task", {})
    if job == "task" and not request and not tasks:
        tx.post(notice("There is no task to restart. Use !restart TEXT to give one."))
        return
    tx.emit(ContextCleared(reread_thread=True))
    start(tx, by, at, tasks, job=job, arguments=arguments, inherited=request)
    tx.emit(Told(MAIN, f"{briefing.restarted(tx.thread.irreversible)}\n\n{request}".strip()))


def carry_on(tx: Tx, last: Run, by: Person, at: float) -> None:
    """Continues a run that was out of budget, with a fresh one."""
    request = briefing.request_of(tx.thread, last)
    start(
        tx, by, at, tx.thread.entries("parked"), job=last.start.job, arguments=last.start.arguments, inherited=request
    )
    tx.emit(Told(MAIN, f"[The run reached a limit. {brief(by.name)} asks you to continue where you left off.]"))


def end(tx: Tx, ending: Ending) -> bool:
    """Ends the run, unless a steer arrived while it was finishing."""
    run, stop = tx.run, tx.run.stop
    if ending.outcome == "stopped" and not stop:
        return False  # the stop was never stored
    if ending.answer and not stop:
        tx.post(Post("answer", (Block("markdown", ending.answer),)))
    # A run that is blocked inside a call would only block there again, so what it has not read is parked.
    may_go_on = ending.outcome == "completed" or (ending.outcome == "blocked" and not tx.thread.unfinished_calls())
    if not stop and may_go_on and tx.thread.unread():
        if tx.thread.contexts[MAIN].answer is not None:
            tx.emit(Told(MAIN, "[More arrived before the run ended.]"))
        return False

    prompts.withdraw(tx, "the run ended")
    calls.abandon(tx)
    if read_by_workers := [entry for entry in tx.thread.unread() if entry.read_by]:
        tx.emit(Told(MAIN, briefing.messages(read_by_workers), tuple(entry.id for entry in read_by_workers)))
    if stop and stop.then == "fail":
        ending = Ending("failed", reason=stop.text)
    elif stop:
        ending = Ending("stopped", reason=f"by {brief(stop.by.name) if stop.by else 'request'}")
        tx.emit(Told(MAIN, f"[The run was stopped {ending.reason}. Do not resume that work unless asked to.]"))
    tx.emit(RunEnded(ending.outcome, ending.reason or ending.answer))

    if ending.outcome == "completed":
        if ending.reason:
            tx.post(notice(ending.reason))
        if ending.repeat_with is not None:
            earlier = run.start
            start(tx, earlier.requester, earlier.requested_at, job=earlier.job, arguments=ending.repeat_with)
        else:
            start_follow_ups(tx)
    else:
        _announce(tx, run, ending)
        _deal_with_unread(tx, stop)
    return True


def _announce(tx: Tx, run: Run, ending: Ending) -> None:
    requester = (run.start.requester.id,)
    match ending.outcome:
        case "stopped":
            tx.post(notice(f"🛑 Stopped {ending.reason}.\n{reports.calls_at_stop(list(run.calls.values()))}"))
        case "out of budget":
            button = Button("Continue", action("continue", run.id, tx.thread.ref), "primary")
            tx.post(notice(f"Out of budget: {ending.reason}", button, mentions=requester))
        case _:
            tx.post(notice(f"{ending.outcome.capitalize()}: {ending.reason}", mentions=requester))


def _deal_with_unread(tx: Tx, stop: StopRequested | None) -> None:
    unread = tx.thread.entries("task", "steer", "answer", "followup")
    if stop and stop.by and stop.then == "interrupt" and unread:
        start(tx, stop.by, stop.at, unread)
    elif stop and stop.by and stop.then == "restart":
        if stop.text:
            park(tx, [entry for entry in unread if entry.at <= stop.at])
            _queue(tx, [entry for entry in unread if entry.at > stop.at])
        restart(tx, stop.by, stop.at, stop.text)
    else:
        stopped_at = stop.at if stop and stop.then == "park" else float("inf")
        park(tx, [entry for entry in unread if entry.at <= stopped_at])
        _queue(tx, [entry for entry in unread if entry.at > stopped_at])
        start_follow_ups(tx)


def _queue(tx: Tx, entries: Sequence[Entry]) -> None:
    for entry in entries:
        if entry.fate != "followup":
            tx.emit(MessageMoved(entry.id, "followup"))


def park(tx: Tx, entries: Sequence[Entry]) -> None:
    for entry in entries:
        tx.emit(MessageMoved(entry.id, "parked"))
    if entries:
        parked = tx.thread.entries("parked")
        text = f"{count(len(parked), 'message')} parked, unread:\n{reports.listed([reports.quote(e) for e in parked])}"
        buttons = (
            Button("Run", action("run", repr(parked[-1].at), tx.thread.ref), "primary"),
            Button("Discard", action("discard", repr(parked[-1].at), tx.thread.ref)),
        )
        tx.post(Post("notice", (plain(text),), buttons))


def run_parked(tx: Tx, parked: Sequence[Entry], by: Person, at: float) -> None:
    if tx.thread.run:
        _queue(tx, parked)
        prompts.ask_again(tx, "a follow-up arrived")
    else:
        start(tx, by, at, parked)
