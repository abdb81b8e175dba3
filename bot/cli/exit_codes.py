"""What `steerbot chat`, `run` and `loop` exit with."""

from bot.core.events import RunEnded

COMPLETED = 0
FAILED = 1
BLOCKED = 2
UNANSWERED = 3
INTERRUPTED = 130


def of_ending(end: RunEnded) -> int:
    if end.outcome == "blocked":
        return UNANSWERED if end.cause == "decision" else BLOCKED
    return COMPLETED if end.outcome == "completed" else FAILED


def of_loop(end: RunEnded | None) -> int:
    if end is None:
        return FAILED
    return INTERRUPTED if end.outcome == "stopped" else of_ending(end)
