"""Rewrites format 1's untyped notes and arguments as format 2's events, row for row.

It works on JSON and not on today's classes, so that later changes to those leave it as it is.
"""

import json
import sqlite3
from typing import Any, TypeAlias

from bot.core.spec import sandbox_name

Json: TypeAlias = dict[str, Any]

_ROWS = """SELECT seq, kind, event FROM journal WHERE thread = ? AND kind IN (
    'RunStarted', 'RunPrepared', 'RunBriefed', 'RunEnded', 'Noted', 'ContextCleared', 'PostQueued', 'PromptOpened'
) ORDER BY seq"""
_SYSTEM_HEADINGS = (
    "Your workspace",
    "Instructions from the operator",
    "The project's AGENTS.md",
    "What people here asked you to remember",
)
_CAUSES = {
    "(STEERBOT_MAX_STEPS)": "steps",
    "(STEERBOT_MAX_RUN_SECONDS)": "time",
    "(STEERBOT_MAX_RUN_COST)": "cost",
    "(STEERBOT_MAX_DAILY_COST)": "daily cost",
    "the loop has used its": "iterations",
    "a person must decide: ": "decision",
}


def rewrite_events(db: sqlite3.Connection) -> None:
    for key, platform in db.execute("SELECT key, platform FROM threads").fetchall():
        thread = _OldThread(platform)
        for seq, kind, text in db.execute(_ROWS, (key,)).fetchall():
            if rewritten := thread.rewrite(kind, json.loads(text)):
                new_kind, event = rewritten
                new_text = json.dumps(event, separators=(",", ":"))
                db.execute("UPDATE journal SET kind = ?, event = ? WHERE seq = ?", (new_kind, new_text, seq))
        db.execute("UPDATE threads SET topic = ? WHERE key = ?", (thread.topic or None, key))


class _OldThread:
    """What a row's new form needs to know of the rows before it."""

    def __init__(self, platform: str) -> None:
        self.topic = ""
        self._platform = platform
        self._folder = ""
        self._instructions = ""
        self._last_post: Json = {}
        self._agent_session: Json = {}

    def rewrite(self, kind: str, event: Json) -> tuple[str, Json] | None:
        match kind:
            case "RunStarted":
                event["spec"] = self._spec(event.pop("job"), event.pop("arguments"))
                return kind, event
            case "RunPrepared" if event["system"] is not None:
                return kind, event | {"system": _system_prompt(event["system"])}
            case "RunBriefed":
                assignment = event["text"].removeprefix(f"{self._instructions}\n\n")
                return "LoopAdvanced", {"loop": _loop_job(event["arguments"]), "assignment": assignment}
            case "RunEnded":
                self.topic = ""
                return kind, event | {"cause": _cause(event)}
            case "PromptOpened":
                return kind, event | _question(event["kind"], self._last_post["blocks"][0]["text"])
            case "Noted":
                return self._note(event["key"], event["value"])
            case "PostQueued":
                self._last_post = event["post"]
            case "ContextCleared":
                self._agent_session = {}
        return None

    def _spec(self, job: str, arguments: Json) -> Json:
        # On the terminal of a folder's loop, every run worked in that folder.
        is_loops_terminal = bool(self._folder) and self._platform == sandbox_name(self._folder)
        if not is_loops_terminal:
            self._folder = arguments.get("folder", "")
        self.topic = sandbox_name(self._folder) if self._folder else ""
        place = {"folder": self._folder, "sandbox": self.topic, "topic": self.topic}
        if job == "loop":
            return {"job": _loop_job(arguments)} | place
        if job == "undo":
            return {"job": {"name": "undo", "run": arguments["run"]}} | place
        return {"job": {"name": "task"}} | place

    def _note(self, key: str, value: Any) -> tuple[str, Json]:
        match key:
            case "earlier messages read":
                return "EarlierRead", {}
            case "loop's instructions":
                self._instructions = value
                return "RunBriefed", {"text": value}
            case "steering items seen":
                return "SteeringSeen", {"items": value}
        self._agent_session = self._agent_session | _agent_fields(key, value)
        return "AgentSessionChanged", {"session": self._agent_session}


def _agent_fields(key: str, value: Any) -> Json:
    match key:
        case "agent's session":
            known = value or {}
            return {
                "agent": known.get("agent", ""),
                "session_id": known.get("id", ""),
                "told": known.get("told", 0),
                "instructions": known.get("instructions", ""),
            }
        case "agent's totals":
            return {"tokens": 0, "cost": 0} | (value or {})
        case "agent's outside call":
            return {"outside_call": value or ""}
        case "agent's refused hosts":
            return {"refused_hosts": value}
    raise sqlite3.DatabaseError(f"format 1 has no note named {key!r}")


def _loop_job(arguments: Json) -> Json:
    standing = [{"text": text} for text in arguments.get("standing", ())]
    kept = {name: value for name, value in arguments.items() if name != "folder"}
    return kept | {"name": "loop", "standing": standing}


def _system_prompt(text: str) -> Json:
    starts = (text.find(f"\n\n# {heading}\n") for heading in _SYSTEM_HEADINGS)
    border = min((start for start in starts if start >= 0), default=len(text))
    return {"general": text[:border], "particular": text[border:].removeprefix("\n\n")}


def _cause(ended: Json) -> str:
    if ended["outcome"] not in ("out of budget", "blocked"):
        return ""
    first_line = ended["text"].partition("\n")[0]
    return next((cause for words, cause in _CAUSES.items() if words in first_line), "")


def _question(kind: str, text: str) -> Json:
    if kind == "approval":
        return {"question": text}
    lead, _, question = text.rpartition("\n\n")
    return {"question": question, "lead": lead}
