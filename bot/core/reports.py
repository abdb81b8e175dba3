"""What the bot tells people about a thread."""

from collections.abc import Sequence

from bot.core import commands
from bot.core.events import Fate, RunEnded
from bot.core.files import Restored
from bot.core.inputs import Person
from bot.core.policy import Policy
from bot.core.state import Call, Entry, Prompt, Run, Thread
from bot.core.text import brief, count, dollars, duration, in_a_line

_HELP = """\
Mention me or send a DM to start a run.
While it runs, a reply in its thread steers it or answers its question, whoever on the team writes it.
In a thread that I was called into later, and between runs, mention me once to join in.
A reply that opens by addressing someone else is only overheard."""

NOT_PRESENT = "I cannot read and post here, so nobody could follow or stop a run. Add me first, or send me a DM."


def help_text() -> str:
    lines = [f"{commands.usage(name)}: {spec.summary}" for name, spec in commands.COMMANDS.items()]
    return "\n".join([_HELP, *lines])


def not_allowed(person: Person, policy: Policy) -> str:
    if policy.rules.allowed_users is not None:
        return f"You are not allowed to use this bot here. Its operator can add your id, {person.id}, to allowed_users."
    return f"You are not allowed to use this bot. Its operator can add your id, {person.id}, to STEERBOT_ALLOWED_USERS."


def who_may_approve(thread: Thread, policy: Policy) -> str:
    if not policy.approvers and policy.rules.approvals > 1:
        requester = brief(thread.live_run.requester.name, 30)
        return f"{requester}, who started this run, must be one of them, and all must be allowed to use this bot."
    if not policy.approvers:
        return f"Only {brief(thread.live_run.requester.name, 30)}, who started this run, may approve."
    names = ("any full member" if id == "*" else brief(thread.names.get(id, id), 30) for id in policy.approvers)
    return f"Only the approvers whom the request mentions may approve: {', '.join(names)}."


def how_to_steer(policy: Policy) -> str:
    return (
        "I only overheard that (👂), so the run goes on as it was. To steer it, mention me in your reply. "
        f"To halt it, reply stop. When it asks for approval, anyone on the team can deny. {policy.approve_hint}"
    ).strip()


def quote(entry: Entry, limit: int = 80) -> str:
    return f"{brief(entry.author.name, 30)}: {brief(entry.text, limit) or count(len(entry.files), 'file')}"


def listed(lines: Sequence[str], limit: int | None = 5) -> str:
    shown = [f"• {line}" for line in lines[:limit]]
    if len(shown) < len(lines):
        shown.append(f"… and {len(lines) - len(shown)} more")
    return "\n".join(shown)


def shortfall(restored: Restored) -> str:
    """What an undo could not do, to follow its report."""
    text = f"\nNot restored:\n{listed(restored.left, limit=20)}" if restored.left else ""
    if restored.lost and restored.has_backup:
        text += f"\nReplaced for good, since no copy could be kept:\n{listed(restored.lost, limit=20)}"
    return text


def lasting(irreversible: Sequence[str]) -> str:
    """What an undo leaves, to follow its report."""
    return f"\nThese cannot be undone:\n{listed(irreversible, limit=None)}" if irreversible else ""


def ending_of(end: RunEnded) -> str:
    if end.outcome == "completed":
        return "Done"
    return "Out of iterations" if end.cause == "iterations" else end.outcome.capitalize()


def state_of(run: Run) -> str:
    if run.end:
        return ending_of(run.end)
    if run.stop:
        return "Stopping"
    if run.pause:
        return "Paused"
    if run.open_prompt:
        return "Waiting for an answer" if run.open_prompt.opened.kind == "question" else "Waiting for approval"
    return "Working"


def messages_of(thread: Thread, run: Run, fate: Fate) -> list[Entry]:
    """Those of an ended run have left the inbox."""
    return [entry for entry in run.heard if entry.fate == fate] if run.end else thread.entries(fate)


def purpose(thread: Thread, run: Run) -> str:
    """What the run is for, in a line."""
    if tasks := messages_of(thread, run, "task"):
        return quote(tasks[0])
    return brief(run.start.inherited) or run.start.job


def usage(thread: Thread, run: Run, policy: Policy) -> str:
    steers = len(messages_of(thread, run, "steer"))
    parts = [f"steers {steers}/{policy.max_steers}"]
    waiting = thread.entries("followup")
    if waiting and not run.end:
        parts.append(f"{count(len(waiting), 'follow-up')} waiting")
    if run.tokens:
        parts.append(count(run.tokens, "token"))
    if run.cost or run.unpriced:
        parts.append(dollars(run.cost, run.unpriced))
    return " · ".join(parts)


def controls(thread: Thread, run: Run | None, policy: Policy, most_listed: int | None = None) -> list[str]:
    """What holds the agent back."""
    lines = []
    if run and run.pause:
        lines.append(f"⏸ Paused by {brief(run.pause.by.name, 30)}. !resume goes on.")
    if run and run.open_prompt and run.open_prompt.approvals:
        lines.append(f"✅ Approved so far by {_approvers(run.open_prompt)}")
    if thread.protections:
        lines.append(f"🔒 {in_a_line(tuple(thread.protections), most_listed)}")
    if words := policy.rules.in_words(most_listed):
        lines.append(f"This channel: {' · '.join(words)}")
    return lines


def _approvers(prompt: Prompt) -> str:
    return " and ".join(brief(given.by.name, 30) for given in prompt.approvals.values())


def status(thread: Thread, policy: Policy, now: float) -> str:
    lines = []
    if run := thread.run:
        lines.append(f"{state_of(run)} · {duration(now - run.started_at)} · step {run.steps} · run {run.id}")
        lines += [f"Running: {call.title}" for call in thread.acting_calls()]
        lines.append(usage(thread, run, policy))
    elif last := thread.last_run:
        lines.append(f"Idle. Last run: {state_of(last).lower()} ({last.id}).")
    else:
        lines.append("Idle.")
    for title, waiting in (("Follow-ups", thread.entries("followup")), ("Parked", thread.entries("parked"))):
        if waiting:
            lines.append(f"{title}:\n{listed([quote(entry) for entry in waiting])}")
    if thread.grants:
        lines.append(f"Allowed without approval:\n{listed(sorted(thread.grants), limit=None)}")
    lines += controls(thread, thread.run, policy)
    lines.append(f"Mode: {thread.busy_mode(policy.busy_mode)}" + (", muted" if thread.muted else ""))
    return "\n".join(lines)


def calls_at_stop(calls: Sequence[Call]) -> str:
    """What became of a stopped run's calls."""
    finished = sum(call.outcome in ("ok", "failed") for call in calls)
    lines = [f"Finished: {count(finished, 'call')}."] if finished else []
    for outcome in ("killed", "may have run", "never started"):
        if titles := [call.title for call in calls if call.outcome == outcome]:
            lines.append(f"{outcome.capitalize()}:\n{listed(titles)}")
    return "\n".join(lines) or "No tool had run."


def verdict(prompt: Prompt) -> str:
    """The line that replaces a closed prompt's buttons."""
    closed = prompt.closed
    if closed is None:
        return ""
    name = brief(closed.by.name, 30) if closed.by else ""
    match closed.verdict:
        case "answered":
            return f"✔ {name} chose: {brief(closed.text)}"
        case "approved":
            name = _approvers(prompt)
            return f"✅ Approved by {name}" + (", and allowed for the rest of this thread." if closed.granted else ".")
        case "denied":
            return f"❌ Denied by {name}." if name else f"❌ Denied: {closed.text}."
        case "expired":
            return "⌛ Expired: nobody answered in time."
        case _:
            return f"{closed.verdict.capitalize()}: {closed.text}."
