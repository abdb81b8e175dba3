"""Tasks that run in order. One's ending starts the next in the same transaction, so a crash loses no place."""

from bot.core import briefing
from bot.core.events import ContextCleared, MessageReceived, SequenceAdvanced, SequenceStarted, Told
from bot.core.inputs import Person
from bot.core.posts import notice
from bot.core.rules import runs
from bot.core.spec import SequenceTask
from bot.core.state import MAIN, Run, TaskSequence
from bot.core.transaction import Transaction


def start(tx: Transaction, tasks: tuple[SequenceTask, ...], by: Person, key: str) -> None:
    tx.emit(SequenceStarted(tasks))
    assert tx.thread.sequence
    _start_next(tx, tx.thread.sequence, by, key)


def advance(tx: Transaction, completed: Run) -> None:
    """For a run that completed and left no follow-up."""
    sequence = tx.thread.sequence
    if sequence is None or not sequence.remaining or completed.spec != sequence.remaining[0].spec:
        return
    if tx.thread.stopped_at:  # what completed was a line typed after the stop, and not the task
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
    if sequence.results:  # apart from the task, since a URL in a person's words may be fetched without approval
        tx.emit(Told(MAIN, briefing.earlier_results(sequence)))
