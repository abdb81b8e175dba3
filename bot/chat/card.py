"""A run's progress message, rendered from the state of the moment."""

from bot.chat.pages import defang
from bot.core import reports
from bot.core.buttons import action
from bot.core.drift import drift
from bot.core.policy import Policy
from bot.core.posts import Button, Emoji, Post, plain
from bot.core.rules.controls import waiting_steers
from bot.core.state import MAIN, Call, Run, Thread
from bot.core.text import brief, count, duration

_CALLS_SHOWN = 6
_STEERS_SHOWN = 5
_STATE_MARKS = {"Done": "✅", "Stopped": "🛑", "Stopping": "🛑", "Working": "⏳", "Failed": "❌"}
_CALL_MARKS = {"ok": "✓", "failed": "✗"}


def card(thread: Thread, run: Run, policy: Policy, now: float, activity: str, stop_hint: str) -> Post:
    state = reports.state_of(run)
    elapsed = duration((run.ended_at or now) - run.started_at)
    heading = [f"{_STATE_MARKS.get(state, '⏸')} {state}", elapsed, brief(activity, 100) if state == "Working" else ""]
    lines = [" · ".join(filter(None, heading))]
    if run.remark and not run.end:
        lines.append(f"“{brief(run.remark, 120)}”")
    lines += _call_lines(list(run.calls.values()), now)
    steers = [entry for entry in (run.heard if run.end else thread.entries("steer")) if entry.fate == "steer"]
    for steer in steers[-_STEERS_SHOWN:]:
        mark, fate = (Emoji.READ, "read") if steer.read_by else (Emoji.STORED, "waiting")
        lines.append(f"{mark} {reports.quote(steer, 50)} ({fate})")
    lines.append(reports.usage(thread, run, policy))

    buttons = []
    if not run.end:
        if warning := drift([call for call in run.calls.values() if call.outcome]):
            lines.append(f"⚠️ {warning}")
        if steers and len(steers) >= policy.max_steers - 1:
            lines.append("Much has changed: !restart begins again with a clean context and keeps the files.")
        lines.append(stop_hint)
        buttons.append(stop_button(thread, run))
        if waiting_steers(thread):
            buttons.append(Button("Interrupt now", action("interrupt", run.id, thread.ref)))
    return Post("card", (plain(defang("\n".join(lines))),), tuple(buttons))


def stop_button(thread: Thread, run: Run) -> Button:
    return Button("Stop", action("stop", run.id, thread.ref), "danger")


def _call_lines(calls: list[Call], now: float) -> list[str]:
    """What is running, the next that waits, and as many of the latest finished as there is room for."""
    running = [call for call in calls if call.running][-_CALLS_SHOWN:]
    waiting = [call for call in calls if not call.outcome and not call.running]
    finished = [call for call in calls if call.outcome]
    earlier = max(0, len(finished) - max(2, _CALLS_SHOWN - len(running) - bool(waiting)))
    lines = [f"… {count(earlier, 'earlier call')}"] if earlier else []
    lines += [_call_line(call, now) for call in (*finished[earlier:], *running, *waiting[:1])]
    return lines + ([f"… {len(waiting) - 1} more waiting"] if len(waiting) > 1 else [])


def _call_line(call: Call, now: float) -> str:
    worker = "" if call.plan.context == MAIN else f"[worker {call.plan.context.rpartition('.')[2]}] "
    title = worker + brief(call.title, 90)
    if call.running:
        return f"▸ {title} ({duration(now - call.started_at)})"
    if call.outcome in _CALL_MARKS:
        return f"{_CALL_MARKS[call.outcome]} {title} ({duration(call.seconds)})"
    return f"{'⊘' if call.outcome else '○'} {title} ({call.outcome or 'waiting'})"
