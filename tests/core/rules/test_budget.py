from dataclasses import replace

import pytest

from bot.core.policy import Budget
from bot.core.rules import budget
from tests.core.rules.table import in_state

LIMITS = Budget(steps=10, seconds=60, run_cost=1, daily_cost=5)


@pytest.mark.parametrize(
    ("used", "today", "limits", "cause"),
    [
        ({"steps": 9, "seconds": 59.9, "cost": 0.99}, 4.99, LIMITS, None),
        ({"steps": 10}, 0, LIMITS, "steps"),
        ({"seconds": 60}, 0, LIMITS, "time"),
        ({"cost": 1}, 1, LIMITS, "cost"),
        ({}, 5, LIMITS, "daily cost"),
        ({"cost": 1e6}, 1e6, replace(LIMITS, run_cost=0, daily_cost=0), None),
    ],
)
def test_a_run_ends_at_a_limit_and_says_which(used, today, limits, cause):
    ending = budget.exhausted(replace(in_state("working").thread.run, **used), limits, today)
    assert (ending and ending.cause) == cause
    assert ending is None or (ending.outcome == "out of budget" and "STEERBOT_MAX_" in ending.reason)
