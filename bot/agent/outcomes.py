"""What an Agent hands to its caller besides an answer: questions, approvals, and a run that did not complete."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

from bot.core.errors import SteerbotError
from bot.core.events import RunOutcome


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Approval:
    tool: str
    arguments: dict[str, Any]
    details: str  # what an approver in chat would read, changed files included


OnQuestion: TypeAlias = Callable[[Question], str | Awaitable[str | None] | None]
OnApproval: TypeAlias = Callable[[Approval], bool | Awaitable[bool]]


class RunFailed(SteerbotError):
    """A run did not complete. `answer` holds what was answered before that."""

    def __init__(self, outcome: RunOutcome, reason: str, answer: str = "") -> None:
        super().__init__(outcome, reason, answer)
        self.outcome = outcome
        self.reason = reason
        self.answer = answer

    def __str__(self) -> str:
        return f"{self.outcome.capitalize()}: {self.reason}"


class RunStopped(RunFailed):
    pass
