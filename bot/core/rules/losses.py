"""Files that a workspace has lost. Nothing that was planned on them starts, and everyone hears what is missing."""

from datetime import UTC, datetime

from bot.core import reports
from bot.core.effects import Effect
from bot.core.events import PromptClosed, Told
from bot.core.files import Loss
from bot.core.posts import notice
from bot.core.rules import calls
from bot.core.state import MAIN, Call, Thread
from bot.core.transaction import Transaction

_FILE_CHANGERS = ("shell", "open_project")  # which count as irreversible when they have the network
_ADVICE = (
    "Look at the files, and write again what is still needed. "
    "Repeat no action that had an effect outside the workspace."
)
_WHY_HELD = "the workspace lost files first"


def hold(tx: Transaction, id: str) -> None:
    """An approval was given for files that are gone, so it is void."""
    call = tx.run.calls[id]
    if call.prompt and call.prompt.in_force:
        tx.emit(PromptClosed(call.prompt.id, "withdrawn", text=_WHY_HELD))
    if call.outcome is None:
        calls.hold(tx, id, _WHY_HELD)


def tell(tx: Transaction, loss: Loss) -> None:
    """Only while every call of the main history has its result."""
    text = f"{loss.why} {_what_is_gone(tx.thread, loss.since)}"
    tx.emit(Told(MAIN, f"[{text}\n{_ADVICE}]"))
    tx.post(notice(text))


def _what_is_gone(thread: Thread, since: float) -> str:
    if not since:
        return "Its files start afresh: all that was changed or attached in this thread is gone."
    moment = f"{datetime.fromtimestamp(since, UTC):%Y-%m-%d %H:%M:%S} UTC"
    made = (call for run in (thread.last_run, thread.run) if run for call in run.calls.values())
    titles = [call.title for call in made if _may_have_written(call, since)]
    text = f"Its files are as they were at {moment}, and its background processes have ended."
    if not titles:
        return f"{text} No call changed a file after that."
    heading = "What these calls wrote there after that is gone, and anything that they did elsewhere stands:"
    return f"{text} {heading}\n{reports.listed(titles, limit=20)}"


def _may_have_written(call: Call, since: float) -> bool:
    has_run = call.effect is not None and call.outcome not in ("held", "never started")
    changes_files = call.effect is Effect.REVERSIBLE or call.plan.tool in _FILE_CHANGERS
    return has_run and changes_files and call.ended_at >= since
