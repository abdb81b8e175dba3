"""The tools that a program gives an Agent: its own functions and `Tool`s, and the names of built-in ones."""

from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from bot.app.roles import tool_names
from bot.core.errors import SetupError
from bot.tools.base import Tool
from bot.tools.caller import Caller
from bot.tools.engine_tools import ARGUMENTS
from bot.tools.functions import FunctionTool

AnyTool: TypeAlias = Callable[..., Any] | Tool | str


class GivenTools:
    def __init__(self, tools: Iterable[AnyTool]) -> None:
        if isinstance(tools, str):
            raise SetupError(f"tools must be a list, as in tools=[{tools!r}].")
        given = [each if isinstance(each, str | Tool) else FunctionTool(each) for each in tools]
        self.built_in = tool_names([each for each in given if isinstance(each, str)])
        self._own = [each for each in given if not isinstance(each, str)]
        taken = {*ARGUMENTS, *self.built_in}
        for tool in self._own:
            if tool.name in taken:
                raise SetupError(f"There is already a tool named {tool.name}. Rename one of them.")
            taken.add(tool.name)

    def own(self, caller: Caller) -> list[Tool]:
        return [each if isinstance(each, Tool) else each.tool(caller) for each in self._own]
