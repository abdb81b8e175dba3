"""Who may do what, and the limits that the rules apply on one platform."""

from collections.abc import Collection
from dataclasses import dataclass

from bot.core.events import BusyMode
from bot.core.inputs import Person

MAX_MESSAGE_CHARS = 100_000
MAX_ASIDES = 50
MAX_MEMORY_CHARS = 8_000


@dataclass(frozen=True, slots=True)
class Policy:
    allowed: tuple[str, ...] = ()
    approvers: tuple[str, ...] = ()
    busy_mode: BusyMode = "steer"
    max_steers: int = 5
    max_waiting: int = 50
    wait_timeout: float = 43_200
    approve_hint: str = ""

    def allows(self, person: Person) -> bool:
        return _listed(person, self.allowed)

    def may_quote(self, person: Person) -> bool:
        """Whether their words may reach the model as data. A bot's alert may; a stranger's words never do."""
        return person.bot or self.allows(person)

    def may_approve(self, person: Person, requester: Person) -> bool:
        if self.approvers:
            return _listed(person, self.approvers)
        return person.id == requester.id and self.allows(person)


def _listed(person: Person, ids: Collection[str]) -> bool:
    """A guest or an outsider gets in only by their own id."""
    if person.bot:
        return False
    return person.id in ids or (person.member and any(id in ids for id in ("*", *person.groups)))
