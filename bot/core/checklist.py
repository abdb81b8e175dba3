"""The agent's plan for a run, as people and the model are shown it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, TypeAlias

from bot.core.text import brief

Progress: TypeAlias = Literal["todo", "doing", "done"]
MAX_STEPS = 12
MAX_STEP_CHARS = 300
# As other agents, and the models that were trained with them, say it.
PROGRESS_ELSEWHERE: dict[str, Progress] = {"pending": "todo", "in_progress": "doing", "completed": "done"}
_SHOWN_ON_THE_CARD = 8
_STEP_CHARS = 70
_MARKS: dict[Progress, str] = {"todo": "☐", "doing": "➤", "done": "☑"}


@dataclass(frozen=True, slots=True)
class Step:
    text: str
    progress: Progress


def card_lines(steps: Sequence[Step]) -> list[str]:
    """Numbered, so that a person can say which one is wrong. A long plan hides its first steps once they are done."""
    if not steps:
        return []
    first_open = next((index for index, step in enumerate(steps) if step.progress != "done"), len(steps))
    folded = min(first_open, max(0, len(steps) - _SHOWN_ON_THE_CARD))
    lines = [
        f"{_MARKS[step.progress]} {number}. {brief(step.text, _STEP_CHARS)}" for number, step in enumerate(steps, 1)
    ]
    done = sum(step.progress == "done" for step in steps)
    return [f"Plan, {done} of {len(steps)} done:", *lines[folded:]]


def for_the_model(steps: Sequence[Step]) -> str:
    lines = [f"{number}. [{step.progress}] {step.text}" for number, step in enumerate(steps, 1)]
    return "\n".join(["Your plan, as people see it:", *lines]) if steps else ""
