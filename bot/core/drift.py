"""Spots a run that is going round in circles."""

from collections import Counter
from collections.abc import Sequence
from difflib import SequenceMatcher

from bot.core.state import Call, Context

_WINDOW = 12
_REPEATS = 3
_STUCK_AFTER = 8
_SIMILAR = 0.8


def drift(calls: Sequence[Call]) -> str:
    """What a person should look at in the latest calls, or ""."""
    recent = [call for call in calls[-_WINDOW:] if call.outcome in ("ok", "failed")]
    failures = Counter((call.plan.tool, call.result) for call in recent if call.outcome == "failed")
    for (tool, _), times in failures.most_common(1):
        if times >= _REPEATS:
            return f"{tool} has failed the same way {times} times."
    repeats = Counter(map(_signature, recent))
    for (tool, *_), times in repeats.most_common(1):
        if times >= _REPEATS:
            return f"The same {tool} call has run {times} times with the same result."
    searches = [" ".join(sorted(call.plan.subject.lower().split())) for call in recent if "search" in call.plan.tool]
    alike = sum(SequenceMatcher(None, search, searches[-1]).ratio() >= _SIMILAR for search in searches)
    return f"{alike} searches were nearly the same." if alike >= _REPEATS else ""


def stuck_on(context: Context) -> Call | None:
    """The last call, if the context has only been repeating one or two calls and getting the same results."""
    recent = context.unprompted[-_STUCK_AFTER:]
    is_stuck = len(recent) == _STUCK_AFTER and len(set(map(_signature, recent))) <= 2
    return recent[-1] if is_stuck else None


def _signature(call: Call) -> tuple[str, ...]:
    return call.plan.tool, call.plan.arguments, call.result, *call.images
