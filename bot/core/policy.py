"""Who may do what, and the limits that the rules apply on one platform."""

from collections.abc import Collection
from dataclasses import dataclass, field

from bot.core.inputs import Person
from bot.core.spec import BusyMode

MAX_MESSAGE_CHARS = 100_000
MAX_ASIDES = 50
MAX_MEMORY_CHARS = 8_000


@dataclass(frozen=True, slots=True)
class Budget:
    """What a run may use. A limit of 0 on cost or tokens is none. Only tokens with no known price count."""

    steps: int = 200
    seconds: float = 7_200
    run_cost: float = 0
    daily_cost: float = 0
    run_tokens: float = 0
    daily_tokens: float = 0


@dataclass(frozen=True, slots=True)
class Spending:
    dollars: float = 0
    unpriced_tokens: int = 0


@dataclass(frozen=True, slots=True)
class Policy:
    allowed: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    busy_mode: BusyMode = "steer"
    max_steers: int = 5
    max_waiting: int = 50
    wait_timeout: float = 43_200
    approve_hint: str = ""
    budget: Budget = field(default_factory=Budget)

    def allows(self, person: Person) -> bool:
        return _listed(person, self.allowed)

    def may_quote(self, person: Person) -> bool:
        """Whether their words may reach the model as data. A bot's alert may; a stranger's words never do."""
        return person.bot or self.allows(person)

    def names_as_approver(self, person: Person) -> bool:
        return _listed(person, self.approvers)

    def may_approve(self, person: Person, requester: Person) -> bool:
        if self.approvers:
            return self.names_as_approver(person)
        return person.id == requester.id and self.allows(person)


def _listed(person: Person, ids: Collection[str]) -> bool:
    """A guest or an outsider gets in only by their own id."""
    if person.bot:
        return False
    if person.id in ids:
        return True
    return person.member and any(id in ids for id in ("*", *person.groups))
