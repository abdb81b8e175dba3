"""Takes a call that the model wrote to its result, whichever kind of tool it names."""

from contextlib import nullcontext
from functools import partial

from bot.core import briefing
from bot.core.effects import Effect, is_gated
from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallPlanned
from bot.core.rules import calls
from bot.core.rules.prompts import Choice
from bot.run import gate
from bot.run.context import RunContext
from bot.run.execution import execute, finish
from bot.run.questions import ask
from bot.run.room import room_for_a_process
from bot.run.steps import Driver
from bot.run.toolbox import as_written, understand
from bot.run.workers import delegate
from bot.tools.base import Arguments, Plan, Result
from bot.tools.engine_tools import Decide, Delegate, Release


async def complete(context: RunContext, call: CallPlanned, driver: Driver) -> None:
    """`driver` is for the workers, if the call delegates."""
    try:
        meaning = understand(context, call.context, call.tool, as_written(context, call))
    except Exception as error:
        why = str(error) if isinstance(error, SteerbotError) else f"The tool crashed: {error!r}"
        await finish(context, call.id, Result(why, failed=True))
        return
    if isinstance(meaning, Plan):
        await _carry_out(context, call, meaning)
        return
    is_resumed = context.run.calls[call.id].running
    if is_resumed or await gate.admit(context, call.id, Effect.READ):
        await _use_engine_tool(context, call, meaning, driver)


async def _carry_out(context: RunContext, call: CallPlanned, plan: Plan) -> None:
    # A command waits for room before the gate, so that a steer still holds it. One that needs approval waits for that.
    needs_room = plan.is_command and not is_gated(plan.effect, context.rule_for(call.tool))
    room = room_for_a_process(context, unless=lambda: calls.steer_holds(context.state, call.context))
    async with room if needs_room else nullcontext():
        if await gate.admit(context, call.id, plan.effect, gate.Particulars(plan.warning, plan.grant, plan.runs_alone)):
            await execute(context, call, plan)


async def _use_engine_tool(context: RunContext, call: CallPlanned, arguments: Arguments, driver: Driver) -> None:
    match arguments:
        case Decide(question=question, options=options):
            history = context.state.contexts[call.context].history
            said = next(message["content"] for message in reversed(history) if message["role"] == "assistant")
            prompt = await ask(context, call.id, call.context, Choice(question, options, lead=said.strip()))
            await context.record(CallFinished(call.id, "ok", briefing.answer(prompt)))
        case Release(ids=ids):
            await context.commit(partial(calls.release, id=call.id, held_ids=ids))
        case Delegate(tasks=tasks):
            await finish(context, call.id, Result(await delegate(context, driver, call.id, tasks)))
