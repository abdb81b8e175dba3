"""What a workspace reports of its files. Apart from the rules, which a pod has no time to import."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Restored:
    """What an undo did to the files."""

    changed: bool
    left: tuple[str, ...] = ()  # what is still not as it was, each with the reason
    lost: tuple[str, ...] = ()  # what it replaced and could keep no copy of
    has_backup: bool = True


@dataclass(frozen=True, slots=True)
class Loss:
    why: str  # a sentence
    since: float  # the files are as they were at this time; 0 if none are left
