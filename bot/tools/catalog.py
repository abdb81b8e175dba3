"""Offers tools on demand when there are more than a model can be given. What it is offered never changes in a run."""

import json
import re
from collections.abc import Sequence
from typing import Any

from pydantic import Field

from bot.core.effects import Effect
from bot.core.text import head_and_tail
from bot.tools.base import Arguments, Plan, Result, Scene, Tool, ToolError

FIND = "find_tools"
USE = "use_tool"
_MOST_OFFERED = 100  # several providers refuse more than 128
_ALWAYS_OFFERED = 20  # the first ones, which are the built-in tools and the program's own
_MOST_FOUND = 8
_NAMES_CHARS = 800  # some providers limit a description to 1,024 characters


class Find(Arguments):
    """Look up more tools, and get their arguments. Call one through use_tool."""

    query: str = Field(min_length=1, description="A tool's name, or words for what it should do.")


class Use(Arguments):
    """Call a tool that find_tools has shown."""

    name: str
    arguments: dict[str, Any] = Field(description="As that tool's schema says.")


def offered(tools: Sequence[Tool]) -> list[Tool]:
    if len(tools) <= _MOST_OFFERED:
        return list(tools)
    others = tools[_ALWAYS_OFFERED:]
    names = head_and_tail(", ".join(tool.name for tool in others), _NAMES_CHARS)

    def find(arguments: dict[str, Any], scene: Scene) -> Plan:
        query = Find.parse(arguments).query

        async def run() -> Result:
            return Result(_describe(_best_matches(others, query)))

        return Plan(Effect.READ, query, run)

    return [
        *tools[:_ALWAYS_OFFERED],
        Tool(FIND, f"{Find.description()} There are {len(others)}: {names}", Find.parameters(), find),
        Tool(USE, Use.description(), Use.parameters(), _object_to_use),
    ]


def unwrapped(arguments: str) -> tuple[str, str]:
    """The call inside a call of `use_tool`. That one is what is stored, judged by the rules, and shown to people."""
    try:
        use = Use.parse(json.loads(arguments))
    except (ValueError, RecursionError, ToolError):
        return USE, arguments
    return use.name, json.dumps(use.arguments, ensure_ascii=False)


def _object_to_use(arguments: dict[str, Any], scene: Scene) -> Plan:
    """Only a call that could not be unwrapped gets here."""
    Use.parse(arguments)
    raise ToolError(f"{USE} cannot call itself. Name a tool that {FIND} has shown.")


def _best_matches(tools: Sequence[Tool], query: str) -> list[Tool]:
    if named := [tool for tool in tools if tool.name.lower() == query.strip().lower()]:
        return named
    words = set(re.findall(r"[^\W_]+", query.lower()))

    def score(tool: Tool) -> int:
        return sum(3 * (word in tool.name.lower()) + (word in tool.description.lower()) for word in words)

    return [tool for tool in sorted(tools, key=score, reverse=True)[:_MOST_FOUND] if score(tool)]


def _describe(tools: Sequence[Tool]) -> str:
    described = (f"{tool.name}: {tool.description}\nArguments: {json.dumps(tool.parameters)}" for tool in tools)
    return "\n\n".join(described) or "No tool matches. Try other words."
