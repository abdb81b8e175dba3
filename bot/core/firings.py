"""What a trigger asks of a thread."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from bot.core.inputs import Attachment, Person
from bot.core.spec import RunSpec

NOTHING_TAG = "NOTHING"  # with which a quiet run ends unseen
# "joined": the live run will read its report. "busy" stores nothing.
Fired: TypeAlias = Literal["started", "joined", "repeat", "busy"]


@dataclass(frozen=True, slots=True)
class Report:
    """What a machine or an outsider said. It reaches the model only as quoted data."""

    sender: str
    headline: str  # for people
    text: str
    files: tuple[Attachment, ...] = ()


@dataclass(frozen=True, slots=True)
class Firing:
    key: str  # a second firing with the same key in the same thread changes nothing
    owner: Person
    spec: RunSpec
    task: str
    title: str  # tells people why a run has begun
    report: Report | None = None
    quiet: bool = False  # a new thread stays out of the channel until it has something to say
