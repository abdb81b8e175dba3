"""A tool call as an external agent describes it, and what the gate takes it for."""

import asyncio
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from bot.core.effects import Effect, Rule, rule_for

PAUSED = "paused"  # a status of our own: the agent went on to ask for permission, which is a call of its own
# The sandbox and the checkpoint make these effects true, whatever a call does. The names are what tool rules match.
_WRITING = (Effect.REVERSIBLE, ("edit_file", "write_file"))
_KINDS: dict[str, tuple[Effect, tuple[str, ...]]] = {
    "read": (Effect.READ, ("read_file",)),
    "search": (Effect.READ, ("search_files", "list_files")),
    "think": (Effect.READ, ("think",)),
    "execute": (Effect.REVERSIBLE, ("shell",)),
    "edit": _WRITING,
    "delete": _WRITING,
    "move": _WRITING,
    "fetch": (Effect.IRREVERSIBLE, ("web_fetch", "web_search")),  # its provider may fetch, outside the sandbox
}
_UNKNOWN = (Effect.IRREVERSIBLE, ("agent_tool",))
_STRICTEST_FIRST = ("forbid", "gate", None, "allow")


@dataclass(slots=True)
class PermissionRequest:
    fields: dict[str, Any]  # the call as it was then described, which later updates cannot change
    options: dict[str, str]  # their ids, by kind
    choice: asyncio.Future[str | None] = field(default_factory=asyncio.Future)
    admission: asyncio.Task[bool] | None = None

    @property
    def is_granted(self) -> bool:
        return self.choice.done() and bool(self.choice.result())

    def choose(self, kind: str) -> None:
        if not self.choice.done():
            self.choice.set_result(self.options.get(kind))

    async def leave_gate(self) -> None:
        if self.admission:
            self.admission.cancel()
            await asyncio.gather(self.admission, return_exceptions=True)


@dataclass(slots=True, eq=False)
class AgentCall:
    fields: dict[str, Any] = field(default_factory=dict)  # of the protocol's updates, laid over one another
    since: float | None = None  # when it was first said to be in progress
    id: str = ""  # in the journal
    request: PermissionRequest | None = None

    @property
    def status(self) -> str:
        return str(self.fields.get("status"))

    @property
    def ended(self) -> bool:
        return self.status in ("completed", "failed", PAUSED)

    @property
    def output(self) -> str:
        return json.dumps(self.fields.get("content") or self.fields.get("rawOutput", ""), ensure_ascii=False)

    @property
    def _description(self) -> dict[str, Any]:
        return self.request.fields if self.request else self.fields

    def effect_and_tool(self, rules: Mapping[str, Rule]) -> tuple[Effect, str]:
        """A kind that covers several tools answers to the strictest rule."""
        effect, tools = _KINDS.get(str(self._description.get("kind")), _UNKNOWN)
        return effect, min(tools, key=lambda tool: _STRICTEST_FIRST.index(rule_for(tool, rules)))

    def arguments(self) -> dict[str, Any]:
        """Its input, and in brackets what the agent says of it."""
        given = self._description.get("rawInput") or {}
        arguments = dict(given) if isinstance(given, dict) else {"input": given}
        for name in ("title", "kind", "locations", "content") if self.request else ("title",):
            if self._description.get(name):
                arguments[f"[{name}]"] = self._description[name]
        return arguments

    def subject(self) -> str:
        return str(self.arguments().get("command") or self._description.get("title", ""))
