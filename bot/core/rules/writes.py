"""The gate for requests to services. Each is a call, but of no history: a command makes it, at any time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from bot.core.effects import Effect
from bot.core.events import CallFinished, CallStarted, Told, WriteHeld, WritesReported
from bot.core.posts import Block, Upload, plain
from bot.core.priority import SteeringPriority
from bot.core.rules import calls, prompts
from bot.core.state import Call, Run, Thread
from bot.core.text import brief, count, quoted
from bot.core.transaction import Transaction
from bot.core.writes import Write

MAX_WAITING = 50
MAX_IN_A_PROMPT = 10
_STEERED = (
    "Not sent: new guidance arrived first. Nothing was changed. Read it, and send this again if it is still right."
)
_MAY_HAVE_RUN_BEFORE = "The same request was sent before and got no reply, so it may have run."


@dataclass(frozen=True, slots=True)
class Moves:
    started: Sequence[str] = ()  # these must now be sent
    to_ask: Sequence[str] = ()


def waiting(run: Run) -> list[Call]:
    return [call for call in run.writes if call.outcome is None]


def retried(thread: Thread, fingerprint: str) -> Call | None:
    """The call that a request only repeats, and whose fate it shares."""
    calls_alike = (call for call in reversed(thread.live_run.writes) if call.held.fingerprint == fingerprint)
    call = next(calls_alike, None)
    if call is None or call.outcome in (None, "may have run"):
        return call
    if call.outcome == "denied":
        return None if _is_steered(thread, call, SteeringPriority.LOW) else call
    was_sent = call.effect is not None
    return call if was_sent and not call.reported else None  # its sender gave up before the reply came


def hold(tx: Transaction, writes: Sequence[Write]) -> list[str]:
    """The ids of their calls."""
    ids = []
    for write in writes:
        call = retried(tx.thread, write.fingerprint)
        ids.append(call.plan.id if call else calls.next_id(tx))
        if call is None:
            tx.emit(WriteHeld(ids[-1], write))
    return ids


def advance(tx: Transaction, *, ready: bool) -> Moves:
    """Turns away each write that must not be sent and, if `ready`, starts those that may."""
    started = []
    unasked = []
    for call in waiting(tx.run):
        if call.running or _turn_away(tx, call) or not ready or tx.run.pause:
            continue
        if not _needs_approval(tx.thread, call):
            is_cleared = True
        elif call.prompt is None or call.prompt.verdict == "asked again":
            unasked.append(call.plan.id)
            continue
        else:
            is_cleared = calls.is_approved(tx, call.prompt)
        if is_cleared and not _waits_for_earlier(tx.run, call):
            tx.emit(CallStarted(call.plan.id, Effect.IRREVERSIBLE))
            started.append(call.plan.id)
    return Moves(started, () if tx.run.prompt else unasked[:MAX_IN_A_PROMPT])


def _needs_approval(thread: Thread, call: Call) -> bool:
    write = call.held
    if write.fingerprint in thread.doubtful or (call.prompt and call.prompt.verdict != "asked again"):
        return True
    return not write.is_allowed and write.grant not in thread.grants


def _turn_away(tx: Transaction, call: Call) -> bool:
    id = call.plan.id
    closed = call.prompt.closed if call.prompt else None
    priority = SteeringPriority.LOW if _needs_approval(tx.thread, call) else SteeringPriority.NORMAL
    earlier = _followed(tx.run, call)
    if closed and closed.verdict in ("denied", "expired"):
        tx.emit(CallFinished(id, "denied", calls.denial(closed)))
    elif tx.run.stop:
        calls.never_start(tx, id)
    elif (closed and closed.verdict == "withdrawn") or _is_steered(tx.thread, call, priority):
        tx.emit(CallFinished(id, "never started", _STEERED))
    elif earlier and earlier.outcome not in (None, "ok"):
        tx.emit(CallFinished(id, "never started", "Not sent: the request before it did not succeed."))
    return call.outcome is not None


def _is_steered(thread: Thread, call: Call, priority: int) -> bool:
    """Reading the steer afterwards does not help, since the request was made without it."""
    said = thread.entries("steer", "report")
    return any(entry.priority >= priority and entry.id not in call.known_steers for entry in said)


def _followed(run: Run, call: Call) -> Call | None:
    return run.calls[call.follows] if call.follows else None


def _waits_for_earlier(run: Run, call: Call) -> bool:
    """Those of one prompt go in the order in which it lists them."""
    earlier = _followed(run, call)
    if earlier and earlier.outcome is None:
        return True
    return any(other.running and call.prompt and other.prompt is call.prompt for other in run.writes)


def ask(tx: Transaction, shown: dict[str, str], whole: Upload | None) -> None:
    """`shown` has each write's text by its id, and `whole` has them all if any is cut there."""
    held = [tx.run.calls[id] for id in shown]
    if tx.run.prompt or any(_turn_away(tx, call) or call.running for call in held):
        return
    services = ", ".join(dict.fromkeys(call.held.service for call in held))
    heading = f"Approval needed for {count(len(held), 'request')} to {services}. Exactly this is sent, once."
    blocks = []
    for number, call in enumerate(held, 1):
        remarks = [f"{number}." if len(held) > 1 else ""]
        remarks.append(_MAY_HAVE_RUN_BEFORE if call.held.fingerprint in tx.thread.doubtful else "")
        if remark := " ".join(remarks).strip():
            blocks.append(plain(remark))
        blocks.append(Block("verbatim", shown[call.plan.id]))
    if whole:
        blocks.append(plain(f"The whole is in {whole.name}, above."))
    grants = {call.held.grant for call in held}
    grant = grants.pop() if len(grants) == 1 else ""
    if grant:
        blocks += [plain("The button also allows this for the rest of the thread:"), Block("verbatim", grant)]
    prompts.open_approval(tx, held, heading, blocks, grant=grant, attachment=whole)


def unreported(run: Run, awaited: Collection[str] = ()) -> list[Call]:
    """Those that have ended with nobody waiting for them."""
    return [call for call in run.writes if call.outcome and not call.reported and call.plan.id not in awaited]


def report(tx: Transaction, context: str, awaited: Collection[str] = ()) -> None:
    """Tells the model what became of requests whose commands have gone."""
    if ended := unreported(tx.run, awaited):
        reports = (
            f"[Your request {call.plan.id}, {brief(call.held.title, 200)}]\n{quoted(call.result)}" for call in ended
        )
        tx.emit(Told(context, "\n\n".join(reports)))
        tx.emit(WritesReported(tuple(call.plan.id for call in ended)))
