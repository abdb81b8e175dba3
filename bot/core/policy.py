"""Who may do what, and the limits that the rules apply on one platform."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

from bot.core.channel_rules import ChannelRules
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
    channels: Mapping[str, ChannelRules] = field(default_factory=dict)  # by id in lower case; "" is for all others
    rules: ChannelRules = field(default_factory=ChannelRules)  # those that `in_channel` has applied

    def in_channel(self, id: str) -> "Policy":
        """Only for a platform's policy, and not for one that this has returned."""
        rules = self.channels.get(id.lower()) or self.channels.get("")
        if rules is None:
            return self
        allowed = self.allowed if rules.allowed_users is None else rules.allowed_users
        approvers = self.approvers if rules.approvers is None else rules.approvers
        return replace(self, allowed=allowed, approvers=approvers, rules=rules)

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
        return (person.id == requester.id or self.rules.approvals > 1) and self.allows(person)

    def approvals_missing(self, given: Collection[Person], requester: Person) -> int:
        """Where no approvers are named, the requester must be one of those who approve."""
        ids = {person.id for person in given if self.may_approve(person, requester)}
        lacks_requester = not self.approvers and requester.id not in ids
        return max(self.rules.approvals - len(ids), int(lacks_requester))


def _listed(person: Person, ids: Collection[str]) -> bool:
    """A guest or an outsider gets in only by their own id."""
    if person.bot:
        return False
    if person.id in ids:
        return True
    return person.member and any(id in ids for id in ("*", *person.groups))
