"""One model call. A stop or a steer drops it at once, and nothing of a dropped call is kept."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any

from bot.core import briefing
from bot.core.events import CallFinished, Compacted, ModelReplied, Spent
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.transaction import Tx
from bot.engine.dispatch import offered_tools, subject_of
from bot.engine.session import Session
from bot.models import compaction
from bot.models.base import ContextTooLong, ModelFailed, Reply, Request

_CUT_OFF = "Not run: your reply hit the output limit inside this call. Do the work in smaller pieces."


async def think(session: Session, context: str) -> None:
    """Adds the model's reply to the context, or else compacts it. Raises `Interrupted` if it was cut."""
    async with session.unless(lambda: calls.steer_holds(session.state, context)):
        window = await session.profile.model.window()
    now = session.state.contexts[context]
    if now.just_compacted or not compaction.is_due(now.history, now.counted, now.tokens, window):
        try:
            request = session.state.system, now.history, offered_tools(session, context)
            reply, spent = await _call(session, context, "thinking", *request)
        except ContextTooLong:
            if now.just_compacted:
                raise ModelFailed("the task does not fit the model's window. Send a shorter one after !new.") from None
        else:
            await session.commit(partial(_record, session=session, reply=reply, spent=spent))
            return
    await _compact(session, context, window)


async def _call(
    session: Session,
    context: str,
    activity: str,
    system: str,
    messages: Sequence[dict[str, Any]],
    tools: Sequence[dict[str, Any]] = (),
) -> tuple[Reply, Spent]:
    began = time.monotonic()
    async with session.unless(lambda: calls.steer_holds(session.state, context)):
        with session.doing(activity if context == MAIN else ""):
            reply = await session.profile.model.reply(Request(system, messages, tools, session.thread.progress.doing))
    return reply, Spent(context, reply.input_tokens, reply.output_tokens, reply.cost, time.monotonic() - began)


def _record(tx: Tx, session: Session, reply: Reply, spent: Spent) -> None:
    tx.emit(ModelReplied(spent.context, reply.message, reply.cut_off))
    tx.emit(spent)
    planned = []
    for call in reply.message.get("tool_calls") or ():
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        planned.append(calls.plan(tx, spent.context, name, arguments, subject_of(session, name, arguments), call["id"]))
    if reply.cut_off:  # some providers close the broken JSON, so the last call would run with half its arguments
        for id in planned:
            tx.emit(CallFinished(id, "failed", _CUT_OFF))


async def _compact(session: Session, context: str, window: int) -> None:
    history = session.state.contexts[context].history
    try:
        reply, spent = await _call(session, context, "compacting", *compaction.summary_request(history, window))
        await session.record(spent)
        summary = reply.message["content"]
    except ContextTooLong:
        summary = ""  # the pinned request and the latest messages still let the run go on
    text = compaction.opening(briefing.pinned(session.state, context), summary, history, window)
    await session.record(Compacted(context, text))
