"""The tools that a model is offered, and what a call that it wrote means."""

import json
from contextlib import suppress
from functools import cache
from typing import Any

from bot.core.effects import rule_for
from bot.core.state import MAIN
from bot.core.text import brief
from bot.run.context import RunContext
from bot.tools.base import Arguments, Plan, Scene, ToolError
from bot.tools.engine_tools import ARGUMENTS, Decide, Delegate, Release

MAX_SUBJECT_CHARS = 200


def offered_tools(context: RunContext, name: str) -> list[dict[str, Any]]:
    own = [_schema(tool.name, tool.description, tool.parameters) for tool in context.tools.values()]
    return own + [_engine_schema(tool) for tool in _engine_tools(context, name)]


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
    known = [*context.tools, *_engine_tools(context, name)]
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
    scene = Scene(context.workspace, context.state.urls, context.state.grants, context.mask)
    return context.tools[tool].plan(arguments, scene)


def subject_of(context: RunContext, tool: str, arguments: str) -> str:
    """The key argument of a stored call, for the card."""
    subject = ""
    with suppress(Exception):  # what is wrong with the call becomes its result, when its turn comes
        match understand(context, MAIN, tool, arguments):
            case Plan(subject=subject) | Decide(question=subject):
                pass
            case Release(ids=parts) | Delegate(tasks=parts):
                subject = "; ".join(parts)
    return brief(subject, MAX_SUBJECT_CHARS)
