"""Turns the running totals that an agent reports into what its run has spent."""

from collections.abc import Callable
from functools import partial
from typing import Any

from bot.acp.results import change_session
from bot.core.events import Spent
from bot.core.state import MAIN
from bot.core.transaction import Transaction


class Usage:
    """What one turn has used since it was last billed."""

    def __init__(self) -> None:
        self.seconds = 0.0  # of thinking
        self._total_tokens: int | None = None
        self._total_cost: float | None = None
        self._is_priced = False

    @property
    def has_news(self) -> bool:
        return self._total_tokens is not None or self._total_cost is not None

    def hear(self, update: dict[str, Any]) -> None:
        cost = update.get("cost")
        if cost and cost["currency"] == "USD" and cost["amount"] > 0:  # zero is how agents say that they know no price
            self._total_cost = float(cost["amount"])
            self._is_priced = True
        if usage := update.get("cumulativeUsage"):
            self._total_tokens = int(usage["totalTokens"])

    def take_bill(self) -> Callable[[Transaction], None]:
        """The rule that records it."""
        bill = partial(
            _bill,
            total_tokens=self._total_tokens,
            total_cost=self._total_cost,
            seconds=self.seconds,
            is_priced=self._is_priced,
        )
        self.seconds = 0
        self._total_tokens = None
        self._total_cost = None
        return bill


def _bill(tx: Transaction, total_tokens: int | None, total_cost: float | None, seconds: float, is_priced: bool) -> None:
    known = tx.thread.agent_session
    tokens = known.tokens if total_tokens is None else total_tokens
    cost = known.cost if total_cost is None else total_cost
    spent = Spent(
        MAIN,
        input_tokens=int(_increase(known.tokens, tokens)),
        output_tokens=0,
        cost=_increase(known.cost, cost) if is_priced else None,
        seconds=seconds,
        settles=total_cost is not None,
    )
    tx.emit(spent)
    change_session(tx, tokens=tokens, cost=cost)


def _increase(before: float, now: float) -> float:
    """An agent that was started again may count from zero."""
    return now - before if now >= before else now
