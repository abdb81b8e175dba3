"""Tools that other installed packages add through the `steerbot.tools` entry-point group."""

import re
from collections.abc import Collection, Mapping
from importlib.metadata import entry_points

from bot.core.errors import SetupError
from bot.tools.base import Tool
from bot.tools.engine_tools import ARGUMENTS


def installed_tools(built_in: Collection[str] = ()) -> list[Tool]:
    reserved = {*ARGUMENTS, *built_in}
    tools: dict[str, Tool] = {}
    for entry in sorted(entry_points(group="steerbot.tools"), key=lambda entry: (entry.name, entry.value)):
        try:
            loaded = entry.load()
            offered = loaded if isinstance(loaded, list | tuple) else [loaded]
            for tool in offered:
                _check(tool, reserved=reserved, installed=tools)
                tools[tool.name] = tool
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.module
            raise SetupError(
                f"The package {package} has a broken tool ({entry.value}): {error}. Upgrade or uninstall it."
            ) from None
    return list(tools.values())


def _check(tool: object, *, reserved: Collection[str], installed: Mapping[str, Tool]) -> None:
    if not isinstance(tool, Tool):
        raise TypeError("expected a Tool or a list of them")
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", tool.name):
        raise ValueError(f"{tool.name!r} is not a name of up to 64 letters, digits, _ and -")
    # Two entry points may offer the very same tool.
    is_taken = tool.name in installed and installed[tool.name] is not tool
    if is_taken or tool.name in reserved:
        raise ValueError(f"another tool is already named {tool.name}")
