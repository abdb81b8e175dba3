"""Runs a call that the gate has started, and records what truly became of it."""

import asyncio
import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePosixPath

from bot.core.effects import Effect
from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallOutcome, CallPlanned
from bot.core.inputs import MAX_FILE_BYTES
from bot.core.posts import Post, notice
from bot.core.rules import calls, losses
from bot.core.text import head_and_tail, text_of
from bot.core.transaction import Transaction
from bot.run.context import RunContext
from bot.run.gate import NOT_BESIDE_OUTSIDE
from bot.store.thread import Interrupted
from bot.tools.base import Plan, Result
from bot.workspace.base import FilesLost, NoSandbox, SandboxLost
from bot.workspace.output import on_a_screen

log = logging.getLogger(__name__)
MAX_RESULT_CHARS = 30_000
_MAX_REDRAWN_CHARS = 500_000  # of a killed command


async def execute(context: RunContext, call: CallPlanned, plan: Plan) -> None:
    has_begun = False
    try:
        async with context.stoppable(lambda: calls.steer_kills(context.state, context.run.calls[call.id])):
            if plan.runs_alone:  # the gate has done this already, unless a rule spared the approval
                await context.end_processes(NOT_BESIDE_OUTSIDE)
            context.thread.tenure.check()
            has_begun = True
            result = await plan.run()
    except Interrupted:
        finished = _interrupted(context, call.id, has_begun=has_begun, killable=plan.killable)
        if plan.output and (written := await plan.output.read_new(context.profile.masker)):
            finished = replace(
                finished, text=f"{finished.text} Its output so far:\n{await _shortened(context, written)}"
            )
        await context.record(finished)
        return
    except FilesLost:
        await context.commit(lambda tx: losses.hold(tx, call.id))
        return
    except NoSandbox:
        await context.commit(lambda tx: calls.never_start(tx, call.id))
        raise
    except SteerbotError as error:
        if isinstance(error, SandboxLost) and plan.effect is not Effect.READ:
            await context.record(_may_have_run(call.id, str(error).removesuffix(".")))
            return
        result = Result(str(error), failed=True)
    except Exception as error:
        log.exception("The tool %s crashed.", call.tool, extra={"run": context.run.id})
        result = Result(f"The tool crashed, perhaps part-way: {error!r}", failed=True)
    await finish(context, call.id, result)


def _interrupted(context: RunContext, call_id: str, *, has_begun: bool, killable: bool) -> CallFinished:
    why = "the run was stopped" if context.run.stop else "a person interrupted it"
    if not has_begun:
        return CallFinished(call_id, "never started", f"Not run: {why}. Nothing was changed.")
    if killable and not context.workspace.doubt:
        return CallFinished(call_id, "killed", f"Killed: {why}. It may have done part of its work.")
    return _may_have_run(call_id, why)


def _may_have_run(call_id: str, why: str) -> CallFinished:
    return CallFinished(call_id, "may have run", calls.MAY_HAVE_RUN.format(why=why))


async def _shortened(context: RunContext, output: str) -> str:
    """Not saved to a file, since a stop does not wait for that."""
    shown = await on_a_screen(head_and_tail(output, _MAX_REDRAWN_CHARS), context.mask)
    return head_and_tail(shown, MAX_RESULT_CHARS)


async def finish(context: RunContext, call_id: str, result: Result) -> None:
    posts = [notice(result.notice)] if result.notice else []
    if result.send:
        try:
            posts.append(await _file_post(context, result.send))
        except SteerbotError as error:
            result = replace(result, text=f"The file was not sent: {error}", failed=True)
    images = []
    try:
        images = [await context.thread.images.save(image) for image in result.images]
    except SteerbotError as error:
        result = replace(result, text=f"{result.text}\n[Its pictures cannot be shown. {error}]")
    text = await _fit_for_model(context, call_id, result.text)

    def record(tx: Transaction) -> None:
        whole = "\n\n".join([text, *_unseen(tx, call_id, result.guidance)])
        outcome: CallOutcome = "failed" if result.failed else "ok"
        tx.emit(CallFinished(call_id, outcome, whole, result.urls, last_line=result.last_line, images=tuple(images)))
        for post in posts:
            tx.post(post)

    await context.commit(record)


def _unseen(tx: Transaction, call_id: str, guidance: Sequence[str]) -> list[str]:
    """By the history as it stands, so that what compaction has dropped is given again."""
    history = tx.thread.contexts[tx.run.calls[call_id].plan.context].history
    return [note for note in guidance if not any(note in text_of(it) for it in history if it["role"] == "tool")]


async def _file_post(context: RunContext, path: str) -> Post:
    data = await context.workspace.read(path, MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise SteerbotError(f"it has over {MAX_FILE_BYTES:,} bytes. Compress or split it.")
    return Post("notice", file=await context.upload(PurePosixPath(path).name, data))


async def _fit_for_model(context: RunContext, call_id: str, text: str) -> str:
    if len(text) <= MAX_RESULT_CHARS:
        return text
    text = await asyncio.to_thread(context.mask, text)
    try:
        async with context.stoppable():  # the workspace may have to wait for a pod
            path = await context.workspace.save_output(f"{call_id}-output.txt", text.encode(errors="replace"))
        where = f"; the whole is in {path}"
    except Interrupted:
        where = ""
    except SteerbotError as error:
        where = f"; the whole could not be saved: {error}"
    return head_and_tail(text, MAX_RESULT_CHARS, where)
