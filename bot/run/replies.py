"""What a model's reply leads to. It is stored whole, with its cost and its calls, or the model is corrected."""

from collections.abc import Sequence

from bot.core.events import CallFinished, Compacted, Corrected, ModelReplied, Trimmed
from bot.core.posts import notice
from bot.core.transaction import Transaction
from bot.models.base import MAX_REPLY_CHARS, Repair, Reply, Summarised
from bot.models.slips import writes_a_call
from bot.run.context import RunContext
from bot.run.toolbox import plan_call

_CUT_OFF = "Not run: your reply hit the output limit inside this call. Do the work in smaller pieces."
_OVERSIZED = (
    f"Not run: your reply passed the limit of {MAX_REPLY_CHARS:,} characters, so its calls' arguments were dropped. "
    "Write a large file in smaller pieces, or have a command generate it."
)
_WAS_EMPTY = "[Your reply was empty. Carry on with the task or, if it is done, say what came of it.]"
_ALL_THOUGHT = "[Your reasoning used up the output limit, and was lost. Think less, and take one small step.]"
_CALL_AS_TEXT = "[You wrote a tool call as text, so nothing ran. Make it as a real tool call, with no markup.]"
_LEFT_OUT = {
    "old outputs": "cleared the output of its older tool calls",
    "earlier images": "left out all but the latest images",
    "images": "left out the images",
    "reasoning": "left out the model's earlier reasoning",
}


def keep_repair(tx: Transaction, name: str, repair: Repair) -> None:
    if isinstance(repair, Summarised):
        tx.emit(Compacted(name, repair.opening))
        done = "replaced it with a summary, which has no images"
    else:
        tx.emit(Trimmed(name, repair))
        done = _LEFT_OUT[repair]
    tx.post(notice(f"The model's provider refused the conversation as it stood, so I {done}. The run goes on."))


def correction_for(reply: Reply, tools: Sequence[str]) -> str:
    """What to tell the model of a reply that cannot be used. Empty if it can."""
    text = reply.message["content"]
    if "tool_calls" in reply.message:
        return ""
    if not text.strip():
        return _ALL_THOUGHT if reply.cut_off else _WAS_EMPTY
    return _CALL_AS_TEXT if writes_a_call(text, tools) else ""


def failure_after(correction: str, *, has_worked: bool) -> str:
    """Why the run cannot go on, if the model slips again after its correction. Empty if it may simply end."""
    if correction == _ALL_THOUGHT:
        return (
            "used up its output on reasoning, twice. Lower its reasoning effort, or raise STEERBOT_MAX_OUTPUT_TOKENS."
        )
    if correction == _CALL_AS_TEXT:
        return "writes its tool calls as text. Turn on tool calling in its server, or choose another model."
    return "" if has_worked else "gave an empty reply, twice. Reword the task, or choose another model."


def correct(tx: Transaction, name: str, reply: Reply, correction: str) -> None:
    if reply.message["content"].strip():
        tx.emit(ModelReplied(name, reply.message))
    tx.emit(Corrected(name, correction))


def plan_calls(tx: Transaction, context: RunContext, name: str, reply: Reply) -> None:
    planned = []
    for call in reply.message.get("tool_calls") or ():
        function = call["function"]
        planned.append(plan_call(tx, context, name, function["name"], function["arguments"], call["id"]))
    if reply.cut_off:  # some providers close the broken JSON, so the last call would run with half its arguments
        for id in planned:
            tx.emit(CallFinished(id, "failed", _OVERSIZED if reply.is_oversized else _CUT_OFF))
