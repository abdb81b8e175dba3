"""How a trigger's standing changes. No I/O."""

from dataclasses import replace

from bot.core.inputs import ThreadRef
from bot.core.state import Thread
from bot.triggers.trigger import Standing, Start, Storm, Trigger

MAX_FAILURES = 3
MAX_DAILY_ALERTS = 100
WINDOW_SECONDS = 600
CALM_SECONDS = 60.0
_RUNS_A_THREAD = 4
_SAMPLES = 40
_DAY = 86_400


def timed(standing: Standing, trigger: Trigger, now: float) -> Standing:
    """Times that a new or changed schedule would have had in the past are not missed ones."""
    if standing.timing == trigger.timing:
        return standing
    return replace(standing, timing=trigger.timing, due=trigger.timing.next_after(now) if trigger.timing else None)


def resumed(standing: Standing, now: float) -> Standing:
    """What fell in the pause is left out, unless it was the only time."""
    timing = standing.timing
    due = timing.next_after(now) if timing and timing.cron else standing.due
    return replace(standing, paused="", failures=0, starts=(), due=due, resumed_at=now)


def paused(standing: Standing, why: str) -> Standing:
    return replace(standing, paused=why, pauses=standing.pauses + 1, requested_at=0)


def next_firing(standing: Standing) -> float | None:
    return standing.requested_at or (None if standing.paused else standing.due)


def fired(standing: Standing, thread: ThreadRef, *, covers_until: float) -> Standing:
    """One firing stands for every time up to `covers_until`."""
    due = standing.due
    if standing.timing and due is not None and due <= covers_until:
        due = standing.timing.next_after(covers_until)
    return replace(standing, due=due, requested_at=0, live=(thread,))


def is_spent(standing: Standing) -> bool:
    return bool(standing.schedule) and standing.due is None and not standing.live and not standing.requested_at


def failure_in(thread: Thread) -> str | None:
    """Why the thread's last firing failed; "" if it went well, and None if a person's stop leaves that open."""
    if thread.opening and thread.opening.refusal:
        return thread.opening.refusal
    end = thread.last_run.end if thread.last_run else None
    if end is None or end.outcome == "stopped":
        return None
    return "" if end.outcome == "completed" or end.cause == "iterations" else end.text or end.outcome


def ended(standing: Standing, thread: ThreadRef, failure: str | None) -> Standing:
    failures = standing.failures if failure is None else standing.failures + 1 if failure else 0
    return replace(standing, failures=failures, live=tuple(ref for ref in standing.live if ref.key != thread.key))


def may_start(standing: Standing, trigger: Trigger, start: Start) -> bool:
    recent = [each for each in standing.starts if each.at > start.at - WINDOW_SECONDS]
    has_room = not start.opened_thread or sum(each.opened_thread for each in recent) < trigger.max_threads
    return has_room and len(recent) < _RUNS_A_THREAD * trigger.max_threads


def may_be_a_loop(standing: Standing, now: float) -> bool:
    """A bot that answers each of our posts with one of its own would stay below any limit on storms."""
    return sum(start.at > now - _DAY for start in standing.starts) >= MAX_DAILY_ALERTS


def started(standing: Standing, trigger: Trigger, thread: ThreadRef, start: Start) -> Standing:
    remembered_from = start.at - (_DAY if trigger.from_bot else WINDOW_SECONDS)
    starts = tuple(earlier for earlier in standing.starts if earlier.at > remembered_from)
    return replace(standing, starts=(*starts, start), live=tuple(dict.fromkeys((*standing.live, thread))))


def stormed(standing: Standing, sample: str, now: float) -> Standing:
    storm = standing.storm or Storm(now, now)
    samples = (*storm.samples, sample)
    if len(samples) > _SAMPLES:  # the first and the latest
        samples = (*samples[: _SAMPLES // 2], *samples[-_SAMPLES // 2 :])
    return replace(standing, storm=Storm(storm.began, now, storm.count + 1, samples))


def summary_time(standing: Standing) -> float | None:
    storm = standing.storm
    return min(storm.latest + CALM_SECONDS, storm.began + WINDOW_SECONDS) if storm and not standing.paused else None
