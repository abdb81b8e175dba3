"""An external agent's own plan, which the card shows as it does the built-in agent's."""

from typing import Any

from bot.core.checklist import MAX_STEP_CHARS, MAX_STEPS, PROGRESS_ELSEWHERE, Step
from bot.core.masking import Mask
from bot.core.text import brief


def steps_of(entries: list[Any], mask: Mask) -> tuple[Step, ...]:
    given = [entry for entry in entries if isinstance(entry, dict) and entry.get("content")]
    return tuple(
        Step(
            brief(mask(str(entry["content"])), MAX_STEP_CHARS), PROGRESS_ELSEWHERE.get(str(entry.get("status")), "todo")
        )
        for entry in given[:MAX_STEPS]
    )
