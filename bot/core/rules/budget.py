"""Whether a run may take another step."""

from bot.core.events import Cause
from bot.core.policy import Budget, Spending
from bot.core.rules.endings import Ending
from bot.core.state import Run
from bot.core.text import count, dollars, duration

_MAX_RECOVERIES = 3


def exhausted(run: Run, budget: Budget, today: Spending) -> Ending | None:
    """The run's ending, if it has reached a limit."""
    if run.steps >= budget.steps:
        return _out_of("steps", f"this run has taken {count(run.steps, 'step')} (STEERBOT_MAX_STEPS).")
    if is_out_of_time(run, budget):
        return _out_of("time", f"this run has worked for {duration(run.seconds)} (STEERBOT_MAX_RUN_SECONDS).")
    if 0 < budget.run_cost <= run.cost:
        return _out_of("cost", f"this run has spent {dollars(run.cost)} (STEERBOT_MAX_RUN_COST).")
    if 0 < budget.daily_cost <= today.dollars:
        reason = f"all runs have spent {dollars(today.dollars)} today, in UTC (STEERBOT_MAX_DAILY_COST)."
        return _out_of("daily cost", reason)
    if 0 < budget.run_tokens <= run.unpriced_tokens:
        reason = f"this run has used {run.unpriced_tokens:,} tokens of no known price (STEERBOT_MAX_RUN_TOKENS)."
        return _out_of("tokens", reason)
    if 0 < budget.daily_tokens <= today.unpriced_tokens:
        used = f"{today.unpriced_tokens:,} tokens of no known price"
        return _out_of("daily tokens", f"all runs have used {used} today, in UTC (STEERBOT_MAX_DAILY_TOKENS).")
    return None


def exhausted_in_channel(limit: float, spent_today: float) -> Ending | None:
    reason = f"this channel's runs have spent {dollars(spent_today)} today, in UTC (max_daily_cost in steerbot.toml)."
    return _out_of("daily cost", reason) if spent_today >= limit else None


def is_out_of_time(run: Run, budget: Budget, unrecorded_seconds: float = 0) -> bool:
    return run.seconds + unrecorded_seconds >= budget.seconds


def restarted_too_often(run: Run) -> Ending | None:
    """A run that crashes the process must not do so for ever."""
    if run.recoveries >= _MAX_RECOVERIES:
        return Ending("failed", reason=f"I restarted {_MAX_RECOVERIES} times with no progress on this run.")
    return None


def _out_of(cause: Cause, reason: str) -> Ending:
    return Ending("out of budget", reason=reason, cause=cause)
