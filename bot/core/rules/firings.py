"""Runs that nobody asked for just now, and the reports that reach them.

A report is no steer. It is read at the next step and holds gated calls until then, but it cuts no model call, answers
no question and counts against no cap.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from bot.core.events import (
    KeysUsed,
    MessageMoved,
    MessageReceived,
    PlaceRequested,
    ThreadOpened,
    ThreadPlaced,
    UnattendedRunCounted,
)
from bot.core.firings import NOTHING_TAG, Fired, Firing, Report
from bot.core.inputs import Person
from bot.core.posts import Post, notice
from bot.core.priority import SteeringPriority
from bot.core.rules import prompts, requests, runs
from bot.core.text import brief, count, head_and_tail
from bot.core.transaction import Transaction

MAX_REPORT_CHARS = 20_000
MAX_UNREAD_REPORTS = 6
MAX_UNATTENDED_RUNS = 3
_REPORTS_ANNOUNCED = 5  # in one run
_IF_NOTHING = (
    "If you find nothing that needs anyone's attention, end your message with "
    f"<promise>{NOTHING_TAG}</promise>, and nothing will be posted."
)


def fire(tx: Transaction, firing: Firing) -> Fired:
    if firing.key in tx.thread.seen:
        return "repeat"
    if tx.thread.run and firing.report:
        _join(tx, firing.key, firing.report)
        return "joined"
    if tx.thread.run:
        return "busy"
    _start(tx, firing)
    return "started"


def follow(tx: Transaction, news: Mapping[str, Report], task: str) -> bool:
    """For what comes of the thread's own work, which could otherwise keep itself going. Whether any of it was new."""
    last = tx.thread.last_run
    unseen = {key: report for key, report in news.items() if key not in tx.thread.seen}
    if not unseen or not (last or tx.thread.run):
        return False
    tx.emit(KeysUsed(tuple(unseen)))
    key = tx.unique_id("report", tx.thread.reports_received)
    report = _together(list(unseen.values()))
    if tx.thread.run or last is None:
        _join(tx, key, report)
    elif last.stop and last.stop.then == "park":
        _leave_for_a_person(tx, key, report, "My last run here was stopped")
    elif tx.thread.unattended_runs >= MAX_UNATTENDED_RUNS:
        _leave_for_a_person(tx, key, report, f"I have had {count(MAX_UNATTENDED_RUNS, 'run')} with nobody here")
    else:
        tx.emit(UnattendedRunCounted())
        _start(tx, Firing(key, last.requester, runs.new_task(tx.thread), task, report.headline, report))
    return True


def _together(reports: Sequence[Report]) -> Report:
    first = reports[0]
    more = f" (and {len(reports) - 1:,} more)" if len(reports) > 1 else ""
    return Report(first.sender, first.headline + more, "\n\n".join(report.text for report in reports))


def announce(tx: Transaction, key: str, post: Post) -> None:
    """In the thread or, if that is not in its channel yet, as the message that it hangs from."""
    if key in tx.thread.seen:
        return
    _open(tx)
    tx.emit(KeysUsed((key,)))
    if tx.thread.is_placed or tx.thread.needs_place:
        tx.post(post)
    else:
        tx.emit(PlaceRequested(post))


def _start(tx: Transaction, firing: Firing) -> None:
    _open(tx)
    is_quiet = firing.quiet and not tx.thread.is_placed and not tx.thread.needs_place
    task = f"{firing.task}\n\n{_IF_NOTHING}" if is_quiet and firing.task else firing.task
    requests.start(tx, firing.spec, task, firing.owner, firing.key)
    if firing.report:
        _store(tx, firing.key, firing.report)
    if tx.thread.is_placed or tx.thread.needs_place:
        tx.post(notice(firing.title, mentions=(firing.owner.id,)))
    else:
        # The run's id tells this message from every other, where a platform can find a post only by its words.
        opening = notice(f"{firing.title}\nRun {tx.run.id}. Reply in the thread to steer.", mentions=(firing.owner.id,))
        tx.emit(PlaceRequested(opening, at_once=not is_quiet))


def _open(tx: Transaction) -> None:
    ref = tx.thread.ref
    if tx.thread.since is None:
        tx.emit(ThreadOpened(replace(ref, id=ref.alias or ref.id, alias=""), tx.now))
        if ref.alias:  # retention has removed it, but the platform still has it
            tx.emit(ThreadPlaced(ref.id))


def _join(tx: Transaction, key: str, report: Report) -> None:
    _store(tx, key, report)
    if tx.run.prompt and tx.run.prompt.opened.kind == "approval":
        prompts.withdraw(tx, f"more came from {brief(report.sender, 40)}, which the agent reads first")
    is_in_sight = tx.thread.is_placed or tx.thread.needs_place
    if is_in_sight and len(tx.thread.entries("report")) <= _REPORTS_ANNOUNCED:
        tx.post(notice(report.headline))


def _leave_for_a_person(tx: Transaction, key: str, report: Report, why: str) -> None:
    assert tx.thread.last_run
    is_first = not tx.thread.entries("report")
    _store(tx, key, report)
    if is_first:
        text = f"{report.headline}\n{why}, so I have not started on it. Reply to have me go on."
        tx.post(notice(text, mentions=(tx.thread.last_run.requester.id,)))


def _store(tx: Transaction, key: str, report: Report) -> None:
    """Of too many that are unread, the first and the latest are kept. Their numbers show the model the gap."""
    name = f"{brief(report.sender, 60)} (number {tx.thread.reports_received + 1})"
    sender = Person("", name, member=False, bot=True)
    text = head_and_tail(tx.mask(report.text), MAX_REPORT_CHARS)
    at = max([tx.now, *(entry.at for entry in tx.thread.entries("task"))])  # it is read after its task
    id = f"{key} report" if key in tx.thread.seen else key
    tx.emit(MessageReceived(id, sender, text, at, "report", priority=SteeringPriority.LOW, files=report.files))
    unread = [entry for entry in tx.thread.entries("report") if not entry.read_by]
    for entry in unread[1 : 1 - MAX_UNREAD_REPORTS]:
        tx.emit(MessageMoved(entry.id, "withdrawn"))
