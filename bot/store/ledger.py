"""What can be asked of the journal across threads: which runs there were, and what they spent."""

from dataclasses import dataclass
from math import inf


@dataclass(frozen=True, slots=True)
class Selection:
    """Whatever is left empty matches all. Letter case is ignored."""

    channel: str = ""
    person: str = ""  # the requester's id or name
    since: float = 0
    until: float = inf


@dataclass(frozen=True, slots=True)
class Usage:
    """What one person's runs used of one model, in one channel, on one day in UTC."""

    day: str
    channel: str  # with its platform, as in "slack:C0123ABCD"
    person: str  # their id
    name: str
    model: str
    input_tokens: int
    cached_tokens: int
    output_tokens: int
    unpriced_tokens: int  # of all those, the ones that `dollars` leaves out
    dollars: float
