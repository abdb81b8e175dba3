"""Who an agent is: its instructions, its model, and only the tools that it was given."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeAlias

from bot.app.assembly import Assembly
from bot.core.effects import Rule
from bot.core.errors import SetupError
from bot.engine.profile import Profile
from bot.tools.base import Tool
from bot.tools.engine_tools import ARGUMENTS
from bot.tools.functions import Caller, FunctionTool

AnyTool: TypeAlias = Callable[..., Any] | Tool | str
_ROLE = "You are an agent that people can steer while it works. Follow the operator's instructions below."


class Persona:
    def __init__(self, instructions: str, llm: str, tools: Iterable[AnyTool]) -> None:
        if isinstance(tools, str):
            raise SetupError(f"tools must be a list, as in tools=[{tools!r}].")
        self.instructions, self.llm = instructions, llm.strip()
        given = [each if isinstance(each, str | Tool) else FunctionTool(each) for each in tools]
        self._own = [each for each in given if not isinstance(each, str)]
        self._built_in = list(dict.fromkeys(each.strip().lower() for each in given if isinstance(each, str)))
        taken = {*ARGUMENTS, *self._built_in}
        for tool in self._own:
            if tool.name in taken:
                raise SetupError(f"There is already a tool named {tool.name}. Rename one of them.")
            taken.add(tool.name)

    async def built_in_tools(self, profile: Profile) -> list[Tool]:
        known = {tool.name.lower(): tool for tool in await profile.tools()} if self._built_in else {}
        if unknown := [name for name in self._built_in if name not in known and name not in ARGUMENTS]:
            raise SetupError(f"There is no tool named {unknown[0]!r}. The tools are: {', '.join(known)}, delegate.")
        return [known[name] for name in self._built_in if name in known]

    def profile(self, base: Profile, assembly: Assembly, caller: Caller | None = None, *, asks: bool = True) -> Profile:
        """Unless it `asks`, the model is not offered `decide`."""

        async def tools() -> list[Tool]:
            home = caller or Caller(asyncio.get_running_loop())
            own = [each if isinstance(each, Tool) else each.tool(home) for each in self._own]
            return own + await self.built_in_tools(base)

        offered = {"decide": asks, "release": self._own or self._built_in, "delegate": "delegate" in self._built_in}
        forbidden: dict[str, Rule] = {name: "forbid" for name, wanted in offered.items() if not wanted}
        return replace(
            base,
            model=assembly.model(self.llm) if self.llm else base.model,
            tools=tools,
            instructions=f"{self.instructions}\n\n{base.instructions}".strip(),
            rules={**base.rules, **forbidden},
            driver=None,
            role=_ROLE,
        )
