"""A run's progress message, rendered from the state of the moment."""

from collections.abc import Sequence

from bot.chat.pages import defang
from bot.core import checklist, reports
from bot.core.buttons import action
from bot.core.drafts import Draft
from bot.core.drift import drift
from bot.core.policy import Policy
from bot.core.posts import Button, Emoji, Post, plain
from bot.core.rules import pausing
from bot.core.rules.controls import waiting_steers
from bot.core.state import MAIN, Call, Entry, Run, Thread
from bot.core.text import brief, count, duration

DRAFT_CHARS = 240
_CALLS_SHOWN = 6
_STEERS_SHOWN = 5
_NAMES_SHOWN = 3
_FAILURES_EXPLAINED = 2
_GRANTS_SHOWN = 3
_STATE_MARKS = {"Done": "✅", "Stopped": "🛑", "Stopping": "🛑", "Working": "⏳", "Failed": "❌"}
_CALL_MARKS = {"ok": "✓", "failed": "✗"}


def card(
    thread: Thread,
    run: Run,
    policy: Policy,
    *,
    now: float,
    activity: str,
    background: Sequence[str],
    draft: Draft,
    stop_hint: str,
) -> Post:
    steers = reports.messages_of(thread, run, "steer")
    lines = [_heading(run, now, activity)]
    if run.remark and not run.end:
        lines.append(f"“{brief(run.remark, 120)}”")
    lines += checklist.card_lines(run.checklist)
    lines += _call_lines([call for call in run.calls.values() if not _only_showed_the_plan(call)], now)
    if not run.end:
        lines += [f"↻ in the background: {brief(command, 60)}" for command in background]
        lines += _draft_lines(draft)
    lines += [_steer_line(steer) for steer in steers[-_STEERS_SHOWN:]]
    if not run.end:
        lines += [brief(line, 160) for line in reports.controls(thread, run, policy, _NAMES_SHOWN)]
    lines.append(reports.usage(thread, run, policy))

    buttons = []
    if not run.end:
        lines += _grant_lines(sorted(thread.grants))
        if warning := drift([call for call in run.calls.values() if call.outcome]):
            lines.append(f"⚠️ {warning}")
        if steers and len(steers) >= policy.max_steers - 1:
            lines.append("Much has changed: !restart begins again with a clean context and keeps the files.")
        lines.append(stop_hint)
        buttons.append(stop_button(thread, run))
        if run.pause:
            buttons.append(Button("Resume", action("resume", pausing.latest_of(run), thread.ref), "primary"))
        elif pausing.can_pause(run):
            buttons.append(Button("Pause", action("pause", run.id, thread.ref)))
        if waiting_steers(thread):
            buttons.append(Button("Interrupt now", action("interrupt", run.id, thread.ref)))
    buttons.append(Button("Details", action("details", run.id, thread.ref)))
    return Post("card", (plain(defang("\n".join(lines))),), tuple(buttons))


def _only_showed_the_plan(call: Call) -> bool:
    return call.plan.tool == "update_plan" and call.outcome == "ok"


def _heading(run: Run, now: float, activity: str) -> str:
    state = reports.state_of(run)
    parts = [f"{_STATE_MARKS.get(state, '⏸')} {state}", duration((run.ended_at or now) - run.started_at)]
    if state == "Working" and activity:
        parts.append(brief(activity, 100))
    if run.end and run.end.outcome == "out of budget" and run.end.cause != "iterations":
        parts.append(f"the limit on {run.end.cause}")
    return " · ".join(parts)


def _draft_lines(draft: Draft) -> list[str]:
    lines = []
    if draft.words:
        mark, written = ("✍️", draft.text) if draft.text.strip() else ("💭", draft.reasoning)
        opening = "…" if len(written) > DRAFT_CHARS else ""
        lines.append(f"{mark} {opening}{' '.join(written.split())}")
    if draft.tool:
        lines.append(f"✍️ writing a call of {brief(draft.tool, 64)}")
    return lines


def _grant_lines(grants: list[str]) -> list[str]:
    lines = [f"🔓 {brief(grant, 120)}" for grant in grants[:_GRANTS_SHOWN]]
    if grants:
        more = f"!status lists all {len(grants)}, and " if len(grants) > _GRANTS_SHOWN else ""
        lines.append(f"{more}!revoke takes a grant back.")
    return lines


def _steer_line(steer: Entry) -> str:
    if steer.read_by:
        return f"{Emoji.READ} {reports.quote(steer, 50)} (read)"
    return f"{Emoji.STORED} {reports.quote(steer, 50)} (waiting)"


def stop_button(thread: Thread, run: Run) -> Button:
    return Button("Stop", action("stop", run.id, thread.ref), "danger")


def _call_lines(calls: list[Call], now: float) -> list[str]:
    """What is running, the next that waits, and as many of the latest finished as there is room for."""
    running = [call for call in calls if call.running][-_CALLS_SHOWN:]
    waiting = [call for call in calls if not call.outcome and not call.running]
    finished = [call for call in calls if call.outcome]
    room_for_finished = max(2, _CALLS_SHOWN - len(running) - len(waiting[:1]))
    earlier = max(0, len(finished) - room_for_finished)
    lines = [f"… {count(earlier, 'earlier call')}"] if earlier else []
    explained = [call.plan.id for call in finished if call.last_line][-_FAILURES_EXPLAINED:]
    for call in (*finished[earlier:], *running, *waiting[:1]):
        lines.append(_call_line(call, now))
        if call.plan.id in explained:
            lines.append(f"↳ {call.last_line}")
    if len(waiting) > 1:
        lines.append(f"… {len(waiting) - 1} more waiting")
    return lines


def _call_line(call: Call, now: float) -> str:
    worker = "" if call.plan.context == MAIN else f"[worker {call.plan.context.rpartition('.')[2]}] "
    title = worker + brief(call.title, 90)
    if call.running:
        return f"▸ {title} ({duration(now - call.started_at)})"
    if call.outcome in _CALL_MARKS:
        return f"{_CALL_MARKS[call.outcome]} {title} ({duration(call.seconds)})"
    return f"⊘ {title} ({call.outcome})" if call.outcome else f"○ {title} (waiting)"
