"""What an agent's run has spent: as the proxy counts it, or else as the agent reports it, or else by estimate."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from bot.acp.results import change_session
from bot.core.events import Spent
from bot.core.state import MAIN
from bot.core.transaction import Transaction
from bot.models.sizes import CHARS_PER_TOKEN

_OWN_PROMPT = 15_000  # tokens of an agent's instructions and tools
_LARGEST_CONTEXT = 200_000  # at which an agent compacts its own


@dataclass(slots=True)
class _Unbilled:
    seconds: float = 0  # of thinking
    total_tokens: int | None = None
    total_cost: float | None = None
    estimated_tokens: int = 0
    estimated_cached: int = 0


class Meter:
    """The requests to its model that have passed the proxy."""

    def __init__(self, *, is_expected: bool) -> None:
        self.is_expected = is_expected  # the agent may have a login of its own, and never use its key
        self.is_used = False
        self.unbilled: list[Spent] = []

    def hear(self, spent: Spent) -> None:
        self.is_used = True
        self.unbilled.append(spent)


class Usage:
    """What one turn has used since it was last billed."""

    def __init__(self, history_tokens: int, meter: Meter) -> None:
        self._meter = meter
        self._unbilled = _Unbilled()
        self._context = _OWN_PROMPT + history_tokens  # what the agent sends its model at each step
        self._last_sent = 0
        self._is_priced = False
        self._reports_tokens = False

    @property
    def seconds(self) -> float:
        return self._unbilled.seconds

    @property
    def has_news(self) -> bool:
        return bool(self._meter.unbilled) or replace(self._unbilled, seconds=0) != _Unbilled()

    def think_for(self, seconds: float) -> None:
        self._unbilled.seconds += seconds

    def grow(self, chars: int) -> None:
        """For whatever joins the agent's context."""
        self._context += chars // CHARS_PER_TOKEN

    def begin(self) -> None:
        if not self._meter.is_expected:
            self.step()

    def step(self) -> None:
        """The agent asks its model. What it had sent before is taken to be cached."""
        sent = min(self._context, _LARGEST_CONTEXT)
        self._unbilled.estimated_tokens += sent
        self._unbilled.estimated_cached += min(self._last_sent, sent)
        self._last_sent = sent

    def hear(self, update: dict[str, Any]) -> None:
        self._context = int(update.get("used") or self._context)
        cost = update.get("cost")
        if cost and cost["currency"] == "USD" and cost["amount"] > 0:  # zero is how agents say that they know no price
            self._unbilled.total_cost = float(cost["amount"])
            self._is_priced = True
        if usage := update.get("cumulativeUsage"):
            self._unbilled.total_tokens = int(usage["totalTokens"])
            self._reports_tokens = True

    def take_bill(self) -> Callable[[Transaction], None]:
        """The rule that records it."""
        unbilled, self._unbilled = self._unbilled, _Unbilled()
        if self._meter.is_expected and (self._meter.is_used or unbilled == _Unbilled(unbilled.seconds)):
            counted, self._meter.unbilled = self._meter.unbilled, []
            return partial(_bill_counted, counted=counted, seconds=unbilled.seconds)
        if self._reports_tokens:
            unbilled = replace(unbilled, estimated_tokens=0, estimated_cached=0)
        return partial(_bill, unbilled=unbilled, is_priced=self._is_priced)


def _bill_counted(tx: Transaction, counted: Sequence[Spent], seconds: float) -> None:
    for spent in (*counted, Spent(MAIN, 0, 0, cost=0, seconds=seconds, aside=True)):
        tx.emit(spent)


def _bill(tx: Transaction, unbilled: _Unbilled, is_priced: bool) -> None:
    known = tx.thread.agent_session
    tokens = known.tokens if unbilled.total_tokens is None else unbilled.total_tokens
    cost = known.cost if unbilled.total_cost is None else unbilled.total_cost
    spent = Spent(
        MAIN,
        input_tokens=int(_increase(known.tokens, tokens)) + unbilled.estimated_tokens,
        output_tokens=0,
        cost=_increase(known.cost, cost) if is_priced else None,
        seconds=unbilled.seconds,
        settles=unbilled.total_cost is not None,
        cached_tokens=unbilled.estimated_cached,
        estimated=unbilled.estimated_tokens > 0,
    )
    tx.emit(spent)
    change_session(tx, tokens=tokens, cost=cost)


def _increase(before: float, now: float) -> float:
    """An agent that was started again may count from zero."""
    return now - before if now >= before else now
