"""One model call. A stop, a steer or a shutdown drops it at once, and nothing of a dropped call is kept."""

import asyncio
from contextlib import AbstractAsyncContextManager
from functools import partial

from bot.core import briefing
from bot.core.events import CallFinished, Compacted, ModelReplied, Spent
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.transaction import Transaction
from bot.models import compaction
from bot.models.base import ContextTooLong, ModelFailed, Reply, Request
from bot.run.context import RunContext
from bot.run.toolbox import offered_tools, plan_call

_CUT_OFF = "Not run: your reply hit the output limit inside this call. Do the work in smaller pieces."
_TOO_LONG = "the task does not fit the model's window. Send a shorter one after !new."


async def call_model(context: RunContext, name: str) -> None:
    """Adds the model's reply to the history `name`, or else compacts it. Raises `Interrupted` if it was cut."""
    async with _until_outdated(context, name):
        window = await context.profile.model.window()
    now = context.state.contexts[name]
    if not now.just_compacted and compaction.is_due(now.history, now.counted, now.tokens, window):
        await _compact(context, name, window)
        return
    request = Request(context.state.system.text, now.history, offered_tools(context, name), context.chat.show_activity)
    try:
        reply, spent = await _send(context, name, request, activity="thinking")
    except ContextTooLong:
        if now.just_compacted:
            raise ModelFailed(_TOO_LONG) from None
        await _compact(context, name, window)
    else:
        await context.commit(partial(_record, context=context, reply=reply, spent=spent))


def _until_outdated(context: RunContext, name: str) -> AbstractAsyncContextManager[None]:
    return context.stoppable(lambda: calls.steer_holds(context.state, name) or context.is_shutting_down)


async def _send(context: RunContext, name: str, request: Request, *, activity: str) -> tuple[Reply, Spent]:
    loop = asyncio.get_running_loop()
    began = loop.time()
    async with _until_outdated(context, name):
        with context.doing(activity if name == MAIN else ""):
            reply = await context.profile.model.reply(request)
    return reply, Spent(name, reply.input_tokens, reply.output_tokens, reply.cost, seconds=loop.time() - began)


def _record(tx: Transaction, context: RunContext, reply: Reply, spent: Spent) -> None:
    tx.emit(ModelReplied(spent.context, reply.message, reply.cut_off))
    tx.emit(spent)
    planned = []
    for call in reply.message.get("tool_calls") or ():
        function = call["function"]
        planned.append(plan_call(tx, context, spent.context, function["name"], function["arguments"], call["id"]))
    if reply.cut_off:  # some providers close the broken JSON, so the last call would run with half its arguments
        for id in planned:
            tx.emit(CallFinished(id, "failed", _CUT_OFF))


async def _compact(context: RunContext, name: str, window: int) -> None:
    history = context.state.contexts[name].history
    system, messages = compaction.summary_request(history, window)
    request = Request(system, messages, on_retry=context.chat.show_activity)
    try:
        reply, spent = await _send(context, name, request, activity="compacting")
        await context.record(spent)
        summary = reply.message["content"]
    except ContextTooLong:
        summary = ""  # the pinned request and the latest messages still let the run go on
    text = compaction.opening(briefing.pinned(context.state, name), summary, history, window)
    await context.record(Compacted(name, text))
