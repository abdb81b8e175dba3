"""Runs a call that the gate has started, and records what truly became of it."""

import asyncio
import logging
from dataclasses import replace
from pathlib import PurePath

from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallPlanned
from bot.core.inputs import MAX_FILE_BYTES
from bot.core.posts import Post, notice
from bot.core.priority import SteeringPriority
from bot.core.rules.calls import MAY_HAVE_RUN
from bot.core.text import head_and_tail
from bot.core.transaction import Tx
from bot.engine.session import Session
from bot.store.thread import Interrupted
from bot.tools.base import Plan, Result

log = logging.getLogger(__name__)
MAX_RESULT_CHARS = 30_000


def must_die(session: Session, call_id: str) -> bool:
    """Whether a steer kills the running call. An approved action is left to finish."""
    call = session.run.calls[call_id]
    return not call.prompt and session.state.steered(call.plan.context, SteeringPriority.INTERRUPT)


async def execute(session: Session, call: CallPlanned, plan: Plan) -> None:
    began = False
    try:
        async with session.unless(lambda: must_die(session, call.id)):
            began = True
            result = await plan.run()
    except Interrupted:
        why = "the run was stopped" if session.run.stop else "a person interrupted it"
        if not began:
            await session.record(CallFinished(call.id, "never started", f"Not run: {why}. Nothing was changed."))
        elif plan.killable:
            await session.record(CallFinished(call.id, "killed", f"Killed: {why}. It may have done part of its work."))
        else:
            await session.record(CallFinished(call.id, "may have run", MAY_HAVE_RUN.format(why=why)))
        return
    except SteerbotError as error:
        result = Result(str(error), failed=True)
    except Exception as error:
        log.exception("The tool %s crashed.", call.tool, extra={"run": session.run.id})
        result = Result(f"The tool crashed, perhaps part-way: {error!r}", failed=True)
    await finish(session, call.id, result)


async def finish(session: Session, call_id: str, result: Result) -> None:
    posts = [notice(result.notice)] if result.notice else []
    if result.send:
        try:
            data = await session.workspace.read(result.send, MAX_FILE_BYTES)
            posts.append(Post("notice", file=await session.upload(PurePath(result.send).name, data)))
        except (SteerbotError, OSError) as error:
            result = replace(result, text=f"The file was not sent: {error}", failed=True)
    text = await _fit_for_model(session, call_id, result.text)

    def record(tx: Tx) -> None:
        tx.emit(CallFinished(call_id, "failed" if result.failed else "ok", text, result.urls))
        for post in posts:
            tx.post(post)

    await session.commit(record)


async def _fit_for_model(session: Session, call_id: str, text: str) -> str:
    if len(text) <= MAX_RESULT_CHARS:
        return session.engine.clean(text)
    text = await asyncio.to_thread(session.engine.clean, text)
    try:
        where = f"; the whole is in {await session.workspace.save(f'{call_id}-output.txt', text.encode())}"
    except SteerbotError as error:
        where = f"; the whole could not be saved: {error}"
    return head_and_tail(text, MAX_RESULT_CHARS, where)
