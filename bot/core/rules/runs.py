"""Starting and stopping runs. A run that follows from another keeps its spec, so it has the same tools and files."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from bot.core import briefing
from bot.core.events import ContextCleared, MessageMoved, RunStarted, StopRequested, Told
from bot.core.inputs import TERMINAL, Person
from bot.core.posts import notice
from bot.core.rules import prompts, withholding
from bot.core.spec import RunSpec, TaskJob
from bot.core.state import MAIN, Entry, Run, Thread
from bot.core.text import brief
from bot.core.transaction import Transaction


def start(
    tx: Transaction,
    requester: Person,
    at: float,
    spec: RunSpec,
    *,
    tasks: Sequence[Entry] = (),
    inherited: str = "",
    key: str = "",
) -> None:
    id = tx.unique_id("run", tx.thread.runs_started)
    tx.emit(RunStarted(id, requester, at, spec, inherited, key))
    for entry in tasks:
        tx.emit(MessageMoved(entry.id, "task"))


def task_after(run: Run) -> RunSpec:
    return replace(run.spec, job=TaskJob())


def new_task(thread: Thread) -> RunSpec:
    """For a task in an idle thread. It works where a loop or roles file did, while that process is still there."""
    last = thread.last_run
    # In chat, it leaves once the last post is out, and a server may take the thread over.
    has_its_process = thread.ref.channel == TERMINAL or thread.status == "live"
    return task_after(last) if last and last.spec.topic and has_its_process else RunSpec()


def start_follow_ups(tx: Transaction, ended: Run) -> None:
    """Consecutive ones by one author form one run."""
    if waiting := tx.thread.entries("followup"):
        first = waiting[0]
        tasks = list(takewhile(lambda entry: entry.author.id == first.author.id, waiting))
        start(tx, first.author, first.at, task_after(ended), tasks=tasks)


def request_stop(tx: Transaction, stop: StopRequested) -> bool:
    """Whether it applies to the live run: a stop is only for work that was requested before it was sent."""
    tx.emit(stop)
    if not tx.thread.run or tx.run.stop is None:
        return False
    prompts.withdraw(tx, "the run was stopped")
    if stop.then == "park":
        withholding.withhold(tx, stop.at)
    return True


def stop_made_by(tx: Transaction) -> StopRequested | None:
    """The stop with which this transaction ends the live run for good, and which must hold even if it is not stored."""
    stop = tx.thread.run.stop if tx.thread.run else None
    is_new = any(record.event is stop for record in tx.records)
    return stop if stop and is_new and stop.then == "park" else None


def stop_live_run(tx: Transaction, by: Person | None, at: float) -> None:
    """For a stop that is known to be meant for this run, whatever the sender's clock says."""
    request_stop(tx, StopRequested(by, max(at, tx.run.start.requested_at)))


def fail(tx: Transaction, reason: str) -> None:
    request_stop(tx, StopRequested(None, max(tx.now, tx.run.start.requested_at), "fail", reason))


def restart(tx: Transaction, by: Person, at: float, text: str) -> None:
    """Begins a clean context in an idle thread, from `text` or else from the last task, its steers and what waits."""
    last = tx.thread.last_run
    if text:
        was_interrupted = last and last.stop and last.stop.then == "restart"
        spec = last.spec if last and was_interrupted else new_task(tx.thread)
        request = f"{brief(by.name)}: {text}"
        tasks = []
    else:
        spec = last.spec if last else RunSpec()
        request = briefing.request_of(tx.thread, last) if last else ""
        tasks = tx.thread.entries("task", "steer", "answer", "followup", "parked")
    if isinstance(spec.job, TaskJob) and not request and not tasks:
        tx.post(notice("There is no task to restart. Use !restart TEXT to give one."))
        return
    tx.emit(ContextCleared(reread_thread=True))
    start(tx, by, at, spec, tasks=tasks, inherited=request)
    tx.emit(Told(MAIN, f"{briefing.restarted(tx.thread.irreversible)}\n\n{request}".strip()))


def carry_on(tx: Transaction, last: Run, by: Person, at: float) -> None:
    """Continues a run that was out of budget, with a fresh one."""
    request = briefing.request_of(tx.thread, last)
    start(tx, by, at, last.spec, tasks=tx.thread.entries("parked"), inherited=request)
    tx.emit(Told(MAIN, f"[The run reached a limit. {brief(by.name)} asks you to continue where you left off.]"))
