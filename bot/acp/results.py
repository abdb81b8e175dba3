"""Rules for an external agent's calls, and for what the bot knows of its session."""

import json
from dataclasses import replace
from typing import Any

from bot.core.effects import Effect
from bot.core.events import AgentSessionChanged, CallFinished, Told
from bot.core.rules import calls, prompts
from bot.core.state import MAIN, Call
from bot.core.text import quoted
from bot.core.transaction import Transaction

UNREPORTED = calls.MAY_HAVE_RUN.format(why="the agent was ended")
_LAPSED = "Not run: the request lapsed. Make it again if it is still right."
_HELD = "Not run: new guidance arrived first. Make the call again if it is still right."


def change_session(tx: Transaction, **changes: Any) -> None:
    changed = replace(tx.thread.agent_session, **changes)
    if changed != tx.thread.agent_session:
        tx.emit(AgentSessionChanged(changed))


def drop_call(tx: Transaction, id: str, *, ran: bool = False) -> None:
    """For a call that the agent was never told it may run."""
    call = tx.run.calls[id]
    if not (call.outcome or call.running or ran):
        calls.admit(tx, id, Effect.READ, gated=False, ready=False)  # a denial, stop or steer is the better reason
    if call.prompt and call.prompt.in_force:
        prompts.withdraw(tx, "the agent no longer waits for it, and will ask again if it needs to")
    if not call.outcome:
        tx.emit(CallFinished(id, "may have run", UNREPORTED) if ran else CallFinished(id, "never started", _LAPSED))


def tell_results(tx: Transaction) -> None:
    """What the agent cannot know about its calls: the protocol's refusal carries no reason."""
    outside_call = tx.thread.agent_session.outside_call
    finished = tx.thread.contexts[MAIN].unprompted
    if unknown := [call for call in finished if call.plan.id == outside_call or not _knows_result(call)]:
        tx.emit(Told(MAIN, "\n\n".join(map(_report, unknown))))
    change_session(tx, outside_call="")


def _knows_result(call: Call) -> bool:
    paused_to_ask = call.outcome == "held" and call.effect is not None
    return call.outcome in ("ok", "failed") or paused_to_ask


def _report(call: Call) -> str:
    if call.outcome == "held":
        result = _HELD
    elif call.outcome in ("ok", "failed"):
        result = quoted(call.result)
    else:
        result = call.result
    return f"[Your call {json.dumps(call.title, ensure_ascii=False)}]\n{result}"
