"""The moments of a loop that whoever started it wants to know of."""

from collections.abc import Iterator, Sequence

from bot.core.events import PromptOpened, Record, RunEnded
from bot.core.spec import LoopJob
from bot.core.state import Run, Thread


def turning_points(thread: Thread, records: Sequence[Record]) -> Iterator[RunEnded | PromptOpened]:
    """Those of its iterations, and not of a follow-up."""
    for record in records:
        match record.event:
            case RunEnded() as end if _is_iteration(thread.last_run):
                yield end
            case PromptOpened() as prompt if _is_iteration(thread.run):
                yield prompt


def _is_iteration(run: Run | None) -> bool:
    return run is not None and isinstance(run.spec.job, LoopJob)
