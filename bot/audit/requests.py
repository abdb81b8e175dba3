"""What the model was asked at one step, worked out by replaying the thread up to that step's reply."""

import json
from collections.abc import Sequence
from typing import Any

from bot.core.errors import SteerbotError
from bot.core.events import ModelReplied, Record, ToolsOffered
from bot.core.fold import apply
from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.core.text import count


def request_at(step: int, run: str, ref: ThreadRef, all_records: Sequence[Record]) -> dict[str, Any]:
    """Steps count from 1, workers' included. Images are references, as in any stored history."""
    thread = Thread(ref)
    tools: dict[str, str] = {}  # by context
    steps = 0
    for record in all_records:
        event = record.event
        if isinstance(event, ToolsOffered):
            tools[event.context] = event.schemas
        if isinstance(event, ModelReplied) and record.run == run:
            steps += 1
            if steps == step:
                return _request(thread, event, tools.get(event.context))
        apply(thread, event, record.at)
    raise SteerbotError(f"Run {run} has {count(steps, 'step')}, so there is no step {step}.")


def _request(thread: Thread, reply: ModelReplied, tools: str | None) -> dict[str, Any]:
    if reply.working or "model" not in reply.message:
        raise SteerbotError("An external agent took that step, and the bot does not see the requests that it makes.")
    system = [{"role": "system", "content": thread.system.text}] if thread.system.text else []
    return {
        "model": reply.message["model"],
        "messages": [*system, *thread.contexts[reply.context].history],
        "tools": None if tools is None else json.loads(tools),  # earlier releases did not store them
    }
