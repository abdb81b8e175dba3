"""The one gate. Every call starts here or not at all, and gets exactly one truthful result."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal, TypeAlias

from bot.core import reports
from bot.core.effects import Effect
from bot.core.events import CallFinished, CallPlanned, CallStarted, PromptClosed
from bot.core.posts import notice
from bot.core.priority import SteeringPriority
from bot.core.state import Call, Prompt, Run, Thread
from bot.core.text import brief
from bot.core.transaction import Transaction

# "finished": it has its result without running. "wait": try again after the thread's next change.
Admission: TypeAlias = Literal["started", "finished", "ask", "wait"]

MAY_HAVE_RUN = "May have run: {why}, and its outcome is unknown. Check before you repeat it."


def plan(tx: Transaction, context: str, tool: str, arguments: str, subject: str, provider_id: str = "") -> str:
    id = next_id(tx)
    tx.emit(CallPlanned(id, context, tool, arguments, subject, provider_id, had_secret=tx.mask(arguments) != arguments))
    return id


def next_id(tx: Transaction) -> str:
    return f"c{tx.thread.calls_planned + 1}"


def admit(tx: Transaction, id: str, effect: Effect, *, gated: bool, ready: bool = True) -> Admission:
    """Starts the call if there is no stop or pause, no steer that holds it and, if it is gated, a live approval.

    Unless `ready`, the call can be held or denied but not started.
    """
    call = tx.run.calls[id]
    gated = gated or call.prompt is not None
    if call.outcome is not None or _turn_away(tx, id, gated=gated):
        return "finished"
    if not ready or tx.run.pause:
        return "wait"
    is_unasked = call.prompt is None or call.prompt.verdict == "asked again"
    if gated and is_unasked:
        return "wait" if tx.run.prompt or _writing(tx.thread) else "ask"
    if call.prompt and not is_approved(tx, call.prompt):
        return "wait"
    if not gated and effect is not Effect.READ and _approval_pending(tx.thread):
        return "wait"
    tx.emit(CallStarted(id, effect))
    return "started"


def is_approved(tx: Transaction, prompt: Prompt) -> bool:
    """By the rules of this moment. If they have become stricter, `access.recheck` is about to ask again."""
    approvers = [given.by for given in prompt.approvals.values()]
    return prompt.verdict == "approved" and not tx.policy.approvals_missing(approvers, tx.run.requester)


def forbid(tx: Transaction, id: str) -> None:
    """For a call that was planned before the operator forbade its tool."""
    call = tx.run.calls[id]
    if call.outcome is None:
        why = f"the operator now forbids {call.plan.tool}"
        if call.prompt and call.prompt.in_force:
            tx.emit(PromptClosed(call.prompt.id, "withdrawn", text=why))
        tx.emit(CallFinished(id, "denied", f"Not run: {why}. Nothing was changed."))


def _turn_away(tx: Transaction, id: str, *, gated: bool) -> bool:
    """Gives the call its result if a stop, a denial or a steer means that it must not start."""
    call = tx.run.calls[id]
    closed = call.prompt.closed if call.prompt else None
    if closed and closed.verdict in ("denied", "expired"):
        tx.emit(CallFinished(id, "denied", denial(closed)))
    elif tx.run.stop:
        never_start(tx, id)
    elif (closed and closed.verdict == "withdrawn") or steer_holds(tx.thread, call.plan.context, gated=gated):
        hold(tx, id, "new guidance arrived first")
    elif why := _overtaken_in_batch(tx.thread, call):
        hold(tx, id, why)
    return call.outcome is not None


def denial(closed: PromptClosed) -> str:
    why = f"{brief(closed.by.name)} denied it" if closed.by else closed.text or "nobody approved it in time"
    return f"Not run: {why}. Nothing was changed. Do not try to get the same effect another way."


def _overtaken_in_batch(thread: Thread, call: Call) -> str:
    if not (call.plan.provider_id or call.plan.parent):  # an external agent's calls do not come in batches
        return ""
    for other in thread.contexts[call.plan.context].batch:
        if other.outcome in ("held", "denied"):
            return f"an earlier call in this batch was {other.outcome}"
        if other.outcome == "ok" and other.plan.tool == "decide" and call.plan.tool != "decide":
            return "it was planned before the question was answered"
    return ""


def steer_holds(thread: Thread, context: str, *, gated: bool = False) -> bool:
    if gated:
        return any(entry.fate in ("steer", "report") for entry in thread.unread(context))
    return thread.steered(context, SteeringPriority.NORMAL)


def steer_kills(thread: Thread, call: Call) -> bool:
    """Whether the running call must die. An approved action is left to finish."""
    return not call.prompt and thread.steered(call.plan.context, SteeringPriority.INTERRUPT)


def never_start(tx: Transaction, id: str) -> None:
    why = "was stopped" if tx.run.stop else "ended"
    tx.emit(CallFinished(id, "never started", f"Not run: the run {why} first. Nothing was changed."))


def hold(tx: Transaction, id: str, why: str) -> None:
    text = f'Not run: {why}. Nothing was changed. Held as {id}: if it is still right, call release(ids=["{id}"]).'
    tx.emit(CallFinished(id, "held", text))


def _writing(thread: Thread) -> bool:
    return any(call.effect is not Effect.READ for call in thread.acting_calls())


def writes_started(run: Run) -> int:
    return sum(call.effect not in (None, Effect.READ) for call in run.calls.values())


def _approval_pending(thread: Thread) -> bool:
    """From the prompt until the approved action ends, the files must stay as the approver saw them."""
    unfinished = (call for call in thread.unfinished_calls() if not call.write)  # whose bytes are stored already
    return any(call.prompt and (call.prompt.in_force or call.acting) for call in unfinished)


def release(tx: Transaction, id: str, held_ids: Sequence[str]) -> None:
    """Plans the held calls again, ahead of the `release` call, which then reports their results."""
    if _report_released(tx, id):
        return
    call = tx.run.calls[id]
    held = [tx.run.calls.get(held_id) for held_id in dict.fromkeys(held_ids)]
    usable = [
        other.plan
        for other in held
        if other and other.outcome == "held" and not other.released and other.plan.context == call.plan.context
    ]
    if len(usable) < len(held):
        wrong = ", ".join(sorted(set(held_ids) - {other.id for other in usable}))
        text = f"Nothing was released. Not a held call of this run, or released already: {wrong}."
        tx.emit(CallFinished(id, "failed", text))
        return
    for old in usable:
        tx.emit(replace(old, id=next_id(tx), provider_id="", release_of=old.id, parent=id))


def _report_released(tx: Transaction, id: str) -> bool:
    """Finishes a `release` call whose calls have been dealt with."""
    batch = tx.thread.contexts[tx.run.calls[id].plan.context].batch
    results = [f"[{call.plan.release_of}: {call.title}]\n{call.result}" for call in batch if call.plan.parent == id]
    if results:
        tx.emit(CallFinished(id, "ok", "\n\n".join(results)))
    return bool(results)


def record_cut_short(tx: Transaction) -> None:
    """For calls left running by a runner that no longer exists."""
    calls = tx.thread.acting_calls()
    for call in calls:
        tx.emit(CallFinished(call.plan.id, "may have run", MAY_HAVE_RUN.format(why="the bot restarted during it")))
    if calls:
        titles = reports.listed([call.title for call in calls])
        tx.post(notice(f"I restarted during this, so it may have run. I will not repeat it unasked:\n{titles}"))


def abandon(tx: Transaction) -> None:
    """Leaves no call without a result, so that the history stays valid for the next run."""
    for call in tx.thread.unfinished_calls():
        id = call.plan.id
        if call.acting:
            tx.emit(CallFinished(id, "may have run", MAY_HAVE_RUN.format(why="the run ended during it")))
        elif call.running and call.plan.tool == "delegate":
            tx.emit(CallFinished(id, "killed", "The run ended before the workers did. They may have changed files."))
        elif call.running and call.plan.tool == "decide":
            tx.emit(CallFinished(id, "failed", "The run ended with the question unanswered."))
        elif not _report_released(tx, id):
            never_start(tx, id)
