"""An undo is a run with a checkpoint of its own, so undoing it brings back what it replaced."""

from bot.core import reports
from bot.core.events import Checkpointed, Told, UndoSkipped
from bot.core.files import Restored
from bot.core.inputs import Person
from bot.core.rules import runs
from bot.core.spec import RunSpec, UndoJob
from bot.core.state import MAIN, Thread
from bot.core.transaction import Transaction

_NO_BACKUP = "There was no room for a copy of what this replaced, so it cannot be brought back."


def begin(tx: Transaction, by: Person, at: float) -> str:
    """Starts the run, or else returns why there is none to start."""
    if not tx.thread.undo_points:
        return "There is no run to undo."
    point = tx.thread.undo_points[-1]
    if not point.checkpointed:
        return skip(tx, point.run)
    runs.start(tx, by, at, RunSpec(UndoJob(point.run), folder=point.folder, sandbox=point.sandbox))
    return ""


def skip(tx: Transaction, run: str, left: tuple[str, ...] = ()) -> str:
    """For a run of which nothing is to be restored. Returns the report."""
    lasting = _lasting(tx.thread, run)
    tx.emit(UndoSkipped(run))
    again = " !undo again goes back one more run." if tx.thread.undo_points else ""
    if left:
        shortfall = reports.shortfall(Restored(False, left))
        return f"None of the last run's file changes can be undone.{again}{shortfall}{lasting}"
    return f"The last run has no file changes to undo.{again}{lasting}"


def finish(tx: Transaction, run: str, restored: Restored) -> str:
    """Once the files are restored. Returns the report."""
    if restored.has_backup:
        tx.emit(Checkpointed())
    tx.emit(Told(MAIN, f"[A person restored the workspace to before the last run.{reports.shortfall(restored)}]"))
    extent = "Apart from those below, the files" if restored.left else "The files"
    again = "!undo again brings back what this replaced." if restored.has_backup else _NO_BACKUP
    return (
        f"{extent} are as they were before the last run. {again}{reports.shortfall(restored)}{_lasting(tx.thread, run)}"
    )


def _lasting(thread: Thread, run: str) -> str:
    return reports.lasting([title for point in thread.undo_points if point.run == run for title in point.irreversible])
