"""Tells an agent's accounts of calls to the tools that the bot offers from those of its own tools."""

import re
from collections.abc import Collection
from typing import Any

from bot.acp.presets import SERVER_NAME

# The titles that agents give to a call of one of our tools.
_TITLE = re.compile(rf"(?:Tool: |mcp[_.]+)?{SERVER_NAME}[_./]+([\w-]+)$|([\w-]+) \({SERVER_NAME} MCP Server\)")


class Announcements:
    def __init__(self, tools: Collection[str]) -> None:
        self.count = 0
        self._tools = tools
        self._is_offered: dict[str, bool] = {}  # by the agent's id, once that is known

    def recognises(self, update: dict[str, Any]) -> bool:
        """Such a call is not journalled or approved here, since it meets the gate when it is made."""
        id = update["toolCallId"]
        if update.get("sessionUpdate") == "tool_call":  # some models give every call the same id
            self._is_offered.pop(id, None)
        title = _TITLE.match(str(update.get("title")))
        if update.get("kind") not in (None, "other"):  # whatever its title, which the model may have written
            self._is_offered[id] = False
        elif id not in self._is_offered and title and (title[1] or title[2]) in self._tools:
            self._is_offered[id] = True
            self.count += 1
        return self._is_offered.get(id, False)
