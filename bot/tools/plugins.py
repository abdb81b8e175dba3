"""Tools that other installed packages add through the `steerbot.tools` entry-point group."""

import re
from collections.abc import Collection
from importlib.metadata import entry_points

from bot.core.errors import SetupError
from bot.tools.base import Tool
from bot.tools.engine_tools import ARGUMENTS


def installed_tools(built_in: Collection[str] = ()) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for entry in sorted(entry_points(group="steerbot.tools"), key=lambda entry: (entry.name, entry.value)):
        try:
            loaded = entry.load()
            for each in loaded if isinstance(loaded, list | tuple) else [loaded]:
                if not isinstance(each, Tool):
                    raise TypeError("expected a Tool or a list of them")
                if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_-]{0,63}", each.name):
                    raise ValueError(f"{each.name!r} is not a name of up to 64 letters, digits, _ and -")
                if each.name in (*ARGUMENTS, *built_in) or tools.setdefault(each.name, each) is not each:
                    raise ValueError(f"another tool is already named {each.name}")
        except Exception as error:
            package = entry.dist.name if entry.dist else entry.module
            raise SetupError(
                f"The package {package} has a broken tool ({entry.value}): {error}. Upgrade or uninstall it."
            ) from None
    return list(tools.values())
