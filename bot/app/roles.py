"""Narrows a profile to a role: its instructions, and only the tools that it was given."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

from bot.core.effects import Rule
from bot.core.errors import SetupError
from bot.core.spec import Role
from bot.run.profile import Profile
from bot.run.system_prompt import ROLE_OPENING
from bot.tools.base import Tool
from bot.tools.engine_tools import ARGUMENTS


@dataclass(frozen=True, slots=True)
class Toolkit:
    """What a program brings that no journal can hold. A role names it."""

    tools: Sequence[Tool] = ()
    fetch_steers: Callable[[], Awaitable[None]] | None = None


def tool_names(given: Sequence[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name.strip().lower() for name in given))


def named_tools(names: Sequence[str], available: Sequence[Tool]) -> list[Tool]:
    """Raises `SetupError` for a name that no tool has."""
    known = {tool.name.lower(): tool for tool in available}
    for name in names:
        if name not in known and name not in ARGUMENTS:
            raise SetupError(f"There is no tool named {name!r}. The tools are: {', '.join(known)}, delegate.")
    companions = ("process",) if "shell" in names else ()  # for what a command leaves running
    return [known[name] for name in dict.fromkeys((*names, *companions)) if name in known]


def in_role(profile: Profile, role: Role, toolkit: Toolkit) -> Profile:
    async def tools() -> list[Tool]:
        available = await profile.tools() if role.tools else []  # spares the wait for MCP servers
        return [*toolkit.tools, *named_tools(role.tools, available)]

    is_offered = {
        "decide": role.asks,
        "release": bool(toolkit.tools or role.tools),
        "delegate": "delegate" in role.tools,
    }
    forbidden: dict[str, Rule] = {name: "forbid" for name, offered in is_offered.items() if not offered}
    return replace(
        profile,
        tools=tools,
        rules={**profile.rules, **forbidden},
        opening=ROLE_OPENING,
        instructions=f"{role.instructions}\n\n{profile.instructions}".strip(),
        fetch_steers=toolkit.fetch_steers,
    )
