"""Which of a step's calls run at once: reads in a row that need nobody's approval. Each still passes the gate alone."""

from contextlib import suppress

from bot.core.effects import Effect, is_gated, rule_for
from bot.core.events import CallPlanned
from bot.run.context import RunContext
from bot.run.toolbox import as_written, understand
from bot.tools.base import Plan

MAX_AT_ONCE = 10


def reads_from(context: RunContext, first: CallPlanned) -> list[CallPlanned]:
    """`first` and the calls that may run beside it."""
    batch = context.state.contexts[first.context].batch
    waiting = [call.plan for call in batch if call.outcome is None]
    if len(waiting) == 1:
        return [first]
    reads = []
    for call in waiting[waiting.index(first) :][:MAX_AT_ONCE]:
        if not _is_free_read(context, call):
            break
        reads.append(call)
    return reads or [first]


def _is_free_read(context: RunContext, call: CallPlanned) -> bool:
    if context.run.calls[call.id].prompt or is_gated(Effect.READ, rule_for(call.tool, context.profile.rules)):
        return False
    with suppress(Exception):  # what is wrong with the call becomes its result, when its turn comes
        plan = understand(context, call.context, call.tool, as_written(context, call))
        return isinstance(plan, Plan) and plan.effect is Effect.READ and not plan.keeps_its_place
    return False
