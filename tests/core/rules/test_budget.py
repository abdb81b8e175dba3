from dataclasses import replace

import pytest

from bot.core.policy import Budget, Spending
from bot.core.rules import budget
from tests.core.rules.table import in_state

LIMITS = Budget(steps=10, seconds=60, run_cost=1, daily_cost=5, run_tokens=1_000, daily_tokens=5_000)


@pytest.mark.parametrize(
    ("used", "today", "limits", "cause"),
    [
        ({"steps": 9, "seconds": 59.9, "cost": 0.99, "unpriced_tokens": 999}, Spending(4.99, 4_999), LIMITS, None),
        ({"steps": 10}, Spending(), LIMITS, "steps"),
        ({"seconds": 60}, Spending(), LIMITS, "time"),
        ({"cost": 1}, Spending(1), LIMITS, "cost"),
        ({}, Spending(5), LIMITS, "daily cost"),
        ({"unpriced_tokens": 1_000}, Spending(0, 1_000), LIMITS, "tokens"),
        ({}, Spending(0, 5_000), LIMITS, "daily tokens"),
        ({"cost": 1e6, "unpriced_tokens": 10**9}, Spending(1e6, 10**9), Budget(), None),
    ],
)
def test_a_run_ends_at_a_limit_and_says_which(used, today, limits, cause):
    ending = budget.exhausted(replace(in_state("working").thread.run, **used), limits, today)
    assert (ending and ending.cause) == cause
    assert ending is None or (ending.outcome == "out of budget" and "STEERBOT_MAX_" in ending.reason)
