"""What the bot tells people about a thread."""

from collections.abc import Sequence

from bot.core.commands import COMMANDS
from bot.core.inputs import Person
from bot.core.policy import Policy
from bot.core.state import Call, Entry, Prompt, Run, Thread
from bot.core.text import brief, count, dollars, duration


def help_text() -> str:
    lines = ["Mention me or send a DM to start a run. While it runs, a reply in its thread steers it."]
    for name, spec in COMMANDS.items():
        text = {"none": "", "optional": f" [{spec.placeholder}]", "required": f" {spec.placeholder}"}[spec.text]
        lines.append(f"!{name}{text}: {spec.summary}")
    return "\n".join(lines)


def not_allowed(person: Person) -> str:
    return f"You are not allowed to use this bot. Its operator can add your id, {person.id}, to STEERBOT_ALLOWED_USERS."


def quote(entry: Entry, limit: int = 80) -> str:
    return f"{brief(entry.author.name, 30)}: {brief(entry.text, limit) or count(len(entry.files), 'file')}"


def listed(lines: Sequence[str], limit: int | None = 5) -> str:
    shown = [f"• {line}" for line in lines[:limit]]
    return "\n".join(shown + ([f"… and {len(lines) - len(shown)} more"] if len(shown) < len(lines) else []))


def state_of(run: Run) -> str:
    if run.end:
        return "Done" if run.end.outcome == "completed" else run.end.outcome.capitalize()
    if run.stop:
        return "Stopping"
    if run.open_prompt:
        return "Waiting for an answer" if run.open_prompt.opened.kind == "question" else "Waiting for approval"
    return "Working"


def purpose(thread: Thread, run: Run) -> str:
    """What the run is for, in a line."""
    tasks = [entry for entry in (run.heard if run.end else thread.entries("task")) if entry.fate == "task"]
    return quote(tasks[0]) if tasks else brief(run.start.inherited) or run.start.job


def usage(thread: Thread, run: Run, policy: Policy) -> str:
    steers = sum(entry.fate == "steer" for entry in (run.heard if run.end else thread.inbox.values()))
    parts = [f"steers {steers}/{policy.max_steers}"]
    if not run.end and (waiting := thread.entries("followup")):
        parts.append(f"{count(len(waiting), 'follow-up')} waiting")
    if run.tokens:
        parts.append(count(run.tokens, "token"))
    if run.cost or run.unpriced:
        parts.append(dollars(run.cost, run.unpriced))
    return " · ".join(parts)


def status(thread: Thread, policy: Policy, now: float) -> str:
    lines = []
    if run := thread.run:
        lines.append(f"{state_of(run)} · {duration(now - run.started_at)} · step {run.steps} · run {run.id}")
        lines += [f"Running: {call.title}" for call in thread.unfinished_calls() if call.acting]
        lines.append(usage(thread, run, policy))
    else:
        last = thread.last_run
        lines.append("Idle." + (f" Last run: {state_of(last).lower()} ({last.id})." if last else ""))
    for title, waiting in (("Follow-ups", thread.entries("followup")), ("Parked", thread.entries("parked"))):
        if waiting:
            lines.append(f"{title}:\n{listed([quote(entry) for entry in waiting])}")
    lines.append(f"Mode: {thread.mode or policy.busy_mode}" + (", muted" if thread.muted else ""))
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
            return f"✅ Approved by {name}" + (", and the host is allowed in this thread." if closed.granted else ".")
        case "denied":
            return f"❌ Denied by {name}."
        case "expired":
            return "⌛ Expired: nobody answered in time."
        case _:
            return f"{closed.verdict.capitalize()}: {closed.text}."
