"""Tasks that run in order. One's ending starts the next in the same transaction, so a crash loses no place."""

from bot.core import briefing
from bot.core.events import ContextCleared, MessageReceived, SequenceAdvanced, SequenceStarted, Told
from bot.core.inputs import Person
from bot.core.posts import notice
from bot.core.rules import runs
from bot.core.spec import SequenceTask
from bot.core.state import MAIN, Run, TaskSequence, Thread
from bot.core.transaction import Transaction


def start(tx: Transaction, tasks: tuple[SequenceTask, ...], by: Person, key: str) -> None:
    tx.emit(SequenceStarted(tasks))
    assert tx.thread.sequence
    _start_next(tx, tx.thread.sequence, by, key)


def task_of(thread: Thread, run: Run) -> SequenceTask | None:
    """The task that a run does, or follows up."""
    sequence = thread.sequence
    remaining = sequence.remaining if sequence and not sequence.is_abandoned else ()
    if not remaining or run.spec != remaining[0].spec:
        return None
    return None if thread.stopped_at else remaining[0]  # a line typed after a stop is not the task


def advance(tx: Transaction, completed: Run) -> None:
    """For a run that completed and left no follow-up."""
    sequence = tx.thread.sequence
    if sequence is None or task_of(tx.thread, completed) is None:
        return
    tx.emit(SequenceAdvanced())
    if sequence.remaining:
        _start_next(tx, sequence, completed.requester)


def _start_next(tx: Transaction, sequence: TaskSequence, by: Person, key: str = "") -> None:
    task = sequence.remaining[0]
    tx.post(notice(f"Task {len(sequence.results) + 1} of {len(sequence.tasks)}: {task.title}"))
    tx.emit(ContextCleared())
    runs.start(tx, by, tx.now, task.spec, key=key)
    tx.emit(MessageReceived(tx.unique_id("task", tx.run.number), by, task.text, tx.now, "task"))
    # Apart from the task, since a URL in a person's words may be fetched without approval.
    if results := briefing.earlier_results(sequence):
        tx.emit(Told(MAIN, results))
