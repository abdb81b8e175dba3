"""The tools that a model is offered, and what a call that it wrote means."""

import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from typing import Any

from bot.core.effects import rule_for
from bot.core.events import CallPlanned
from bot.core.rules import calls
from bot.core.state import MAIN
from bot.core.text import brief
from bot.core.transaction import Transaction
from bot.run.context import RunContext
from bot.run.team import RunsTeam
from bot.tools import catalog
from bot.tools.base import Arguments, Plan, Scene, Tool, ToolError
from bot.tools.engine_tools import ARGUMENTS, Decide, Delegate, Release
from bot.tools.readings import as_meant

MAX_SUBJECT_CHARS = 200


def offered_tools(context: RunContext, name: str) -> list[dict[str, Any]]:
    return tool_schemas(list(context.tools.values()), _engine_tools(context, name))


def tool_schemas(tools: Sequence[Tool], engine_tools: Iterable[str] = ARGUMENTS) -> list[dict[str, Any]]:
    own = [_schema(tool.name, tool.description, tool.parameters) for tool in catalog.offered(tools)]
    return own + [_engine_schema(tool) for tool in engine_tools]


def _tools(context: RunContext) -> dict[str, Tool]:
    """A tool that is offered only on demand can be called directly too."""
    return {tool.name: tool for tool in catalog.offered(list(context.tools.values()))} | context.tools


def _engine_tools(context: RunContext, name: str) -> list[str]:
    allowed = (tool for tool in ARGUMENTS if rule_for(tool, context.profile.rules) != "forbid")
    return [tool for tool in allowed if name == MAIN or tool != "delegate"]


@cache
def _engine_schema(tool: str) -> dict[str, Any]:
    return _schema(tool, ARGUMENTS[tool].description(), ARGUMENTS[tool].parameters())


def _schema(tool: str, description: str, parameters: dict[str, Any]) -> dict[str, Any]:
    return {"type": "function", "function": {"name": tool, "description": description, "parameters": parameters}}


def understand(context: RunContext, name: str, tool: str, text: str) -> Plan | Arguments:
    """An ordinary tool's plan, or an engine tool's arguments. `text` is the arguments as the model wrote them."""
    tools = _tools(context)
    if tool not in tools and tool not in _engine_tools(context, name):
        offered = ", ".join(schema["function"]["name"] for schema in offered_tools(context, name))
        raise ToolError(f"There is no tool named {brief(tool)!r}. The tools are: {offered}.")
    try:
        arguments = json.loads(text or "{}")
    except (ValueError, RecursionError) as error:
        raise ToolError(f"The arguments are not valid JSON ({error}). Write the call again.") from None
    if not isinstance(arguments, dict):
        raise ToolError("The arguments must be a JSON object. Write the call again.")
    if tool in ARGUMENTS:
        return ARGUMENTS[tool].parse(arguments)
    scene = Scene(
        context.workspace,
        context.state.urls,
        context.state.grants,
        context.mask,
        context.background,
        context.services,
        RunsTeam(context, name),
    )
    return tools[tool].plan(arguments, replace(scene, hosts=context.policy.rules.allowed_hosts))


def plan_call(tx: Transaction, context: RunContext, name: str, tool: str, arguments: str, provider_id: str = "") -> str:
    """Stores a call that the model wrote in the history `name`, and returns its id."""
    tool, arguments = _as_meant(context, tool, arguments)
    id = calls.plan(tx, name, tool, arguments, _subject(context, tool, tx.mask(arguments)), provider_id)
    if tx.run.calls[id].plan.had_secret:
        context.thread.unmasked[id] = arguments
    return id


def _as_meant(context: RunContext, tool: str, arguments: str) -> tuple[str, str]:
    """Done before the call is stored, so that what an approver is shown is what runs."""
    tools = _tools(context)
    if tool == catalog.USE and tool in tools and tool not in context.tools:
        tool, arguments = catalog.unwrapped(as_meant(arguments, tools[tool].parameters))
    if tool in ARGUMENTS:
        return tool, as_meant(arguments, _engine_schema(tool)["function"]["parameters"])
    return tool, as_meant(arguments, tools[tool].parameters) if tool in tools else arguments


def as_written(context: RunContext, call: CallPlanned) -> str:
    """A model can write a secret by chance, as with a default password, and its file must not get the mask instead."""
    if not call.had_secret or call.tool in ARGUMENTS:
        return call.arguments
    if call.release_of:
        return as_written(context, context.run.calls[call.release_of].plan)
    if call.id not in context.thread.unmasked:
        raise ToolError("Not run: part of this call matched a secret, which is never stored. Write the call again.")
    return context.thread.unmasked[call.id]


def _subject(context: RunContext, tool: str, arguments: str) -> str:
    """The key argument, for the card."""
    subject = ""
    with suppress(Exception):  # what is wrong with the call becomes its result, when its turn comes
        match understand(context, MAIN, tool, arguments):
            case Plan(subject=subject) | Decide(question=subject):
                pass
            case Release(ids=parts) | Delegate(tasks=parts):
                subject = "; ".join(parts)
    return brief(subject, MAX_SUBJECT_CHARS)
