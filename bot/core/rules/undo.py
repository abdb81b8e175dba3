"""An undo is a run with a checkpoint of its own, so undoing it brings back what it replaced."""

from bot.core import reports
from bot.core.events import Checkpointed, Told, UndoSkipped
from bot.core.inputs import Person
from bot.core.rules import runs
from bot.core.spec import RunSpec, UndoJob
from bot.core.state import MAIN, Thread
from bot.core.transaction import Transaction


def begin(tx: Transaction, by: Person, at: float) -> str:
    """Starts the run, or else returns why there is none to start."""
    if not tx.thread.undo_points:
        return "There is no run to undo."
    point = tx.thread.undo_points[-1]
    if not point.checkpointed:
        return skip(tx, point.run)
    runs.start(tx, by, at, RunSpec(UndoJob(point.run), folder=point.folder, sandbox=point.sandbox))
    return ""


def skip(tx: Transaction, run: str) -> str:
    """For a run that changed no files. Returns the report."""
    lasting = _lasting(tx.thread, run)
    tx.emit(UndoSkipped(run))
    again = " !undo again goes back one more run." if tx.thread.undo_points else ""
    return f"The last run has no file changes to undo.{again}{lasting}"


def finish(tx: Transaction, run: str) -> str:
    """Once the files are restored. Returns the report."""
    tx.emit(Checkpointed())
    tx.emit(Told(MAIN, "[A person restored the workspace to before the last run.]"))
    lasting = _lasting(tx.thread, run)
    return f"The files are as they were before the last run. !undo again brings back what this replaced.{lasting}"


def _lasting(thread: Thread, run: str) -> str:
    return reports.lasting([title for point in thread.undo_points if point.run == run for title in point.irreversible])
