"""Takes a call that the model wrote to its result, whichever kind of tool it names."""

import asyncio
import json
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import cache
from typing import Any, TypeAlias

from bot.core import briefing
from bot.core.effects import Effect, rule_for
from bot.core.errors import SteerbotError
from bot.core.events import CallFinished, CallPlanned, Told, WorkerClosed, WorkerOpened
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.text import brief
from bot.engine import gate
from bot.engine.execution import execute, finish
from bot.engine.questions import ask
from bot.engine.session import Session
from bot.models.base import ModelFailed
from bot.tools.base import Arguments, Plan, Result, Scene, ToolError
from bot.tools.engine_tools import ARGUMENTS, Decide, Delegate, Release

Drive: TypeAlias = Callable[[Session, str], Awaitable[str]]


def offered_tools(session: Session, context: str) -> list[dict[str, Any]]:
    own = [_schema(tool.name, tool.description, tool.parameters) for tool in session.tools.values()]
    return own + [_engine_schema(name) for name in _engine_tools(session, context)]


def _engine_tools(session: Session, context: str) -> list[str]:
    allowed = (name for name in ARGUMENTS if rule_for(name, session.profile.rules) != "forbid")
    return [name for name in allowed if context == MAIN or name != "delegate"]


@cache
def _engine_schema(name: str) -> dict[str, Any]:
    return _schema(name, ARGUMENTS[name].description(), ARGUMENTS[name].parameters())


def _schema(name: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def subject_of(session: Session, tool: str, arguments: str) -> str:
    """The key argument, for the card. It is masked before it is shortened, so that no part of a secret shows."""
    subject = ""
    with suppress(Exception):  # `settle` reports what is wrong with the call
        match _understand(session, MAIN, tool, arguments):
            case Plan(subject=subject) | Decide(question=subject):
                pass
            case Release(ids=parts) | Delegate(tasks=parts):
                subject = "; ".join(parts)
    return brief(session.engine.clean(subject), 200)


def _understand(session: Session, context: str, tool: str, text: str) -> Plan | Arguments:
    known = [*session.tools, *_engine_tools(session, context)]
    if tool not in known:
        raise ToolError(f"There is no tool named {brief(tool)!r}. The tools are: {', '.join(known)}.")
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Write the call again.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object. Write the call again.")
    if tool in ARGUMENTS:
        return ARGUMENTS[tool].parse(arguments)
    return session.tools[tool].plan(
        arguments, Scene(session.workspace, session.state.urls, session.state.grants, session.engine.clean)
    )


async def settle(session: Session, call: CallPlanned, drive: Drive) -> None:
    try:
        understood = _understand(session, call.context, call.tool, call.arguments)
    except Exception as error:
        why = str(error) if isinstance(error, SteerbotError) else f"The tool crashed: {error!r}"
        await finish(session, call.id, Result(why, failed=True))
        return
    if isinstance(understood, Plan):
        if await gate.admit(session, call.id, understood.effect, understood.warning, understood.grant):
            await execute(session, call, understood)
    elif session.run.calls[call.id].running or await gate.admit(session, call.id, Effect.READ):
        match understood:
            case Decide(question=question, options=options):
                history = session.state.contexts[call.context].history
                said = next(message["content"] for message in reversed(history) if message["role"] == "assistant")
                prompt = await ask(session, call.id, call.context, f"{said}\n\n{question}".strip(), options)
                await session.record(CallFinished(call.id, "ok", briefing.answer(prompt)))
            case Release(ids=ids):
                await session.commit(lambda tx: calls.release(tx, call.id, ids))
            case Delegate(tasks=tasks):
                await finish(session, call.id, Result(await _delegate(session, call.id, tasks, drive)))


async def _delegate(session: Session, call_id: str, tasks: list[str], drive: Drive) -> str:
    # Each worker notices a stop or a spent budget by itself, and so gives its own calls their true results.
    with session.awake():
        workers = (_work(session, f"{call_id}.{number}", task, drive) for number, task in enumerate(tasks, 1))
        reports = await asyncio.gather(*workers, return_exceptions=True)
    for report in reports:
        if isinstance(report, BaseException):
            raise report
    return "\n\n".join(f"Worker {number} reports:\n{report}" for number, report in enumerate(reports, 1))


async def _work(session: Session, context: str, task: str, drive: Drive) -> str:
    if context not in session.state.contexts:
        await session.record(WorkerOpened(context, task), Told(context, briefing.worker_task(session.state, task)))
    while (report := session.state.contexts[context].report) is None:
        try:
            answer = await drive(session, context)
        except ModelFailed as error:
            await session.record(WorkerClosed(context, f"I failed, and may have changed files. {error}"))
        else:
            late = Told(context, "[More arrived before you finished.]")
            await session.record(late if session.state.unread(context) else WorkerClosed(context, answer))
    return report
