"""Reads the tags with which an agent ends its answer in a loop."""

from collections.abc import Sequence
from dataclasses import dataclass

from bot.core.tags import Tag, closing_tag
from bot.loop.tasks import Task


@dataclass(frozen=True, slots=True)
class Answer:
    words: str  # without the tags
    tags: dict[str, Tag]  # by name, last first

    @classmethod
    def parse(cls, text: str) -> "Answer":
        tags = {}
        while tag := closing_tag(text):
            tags[tag.name] = tag
            text = tag.before
        return cls(text, tags)

    @property
    def last_tag(self) -> str:
        return next(iter(self.tags), "")

    @property
    def finishes_item(self) -> bool:
        """Ralph's own STEERING.md asks for the closing words "Steering complete"."""
        if "STEERING" in self.tags:
            return self.tags["STEERING"].payload.upper() == "DONE"
        return self.words.rstrip(" \n.!`*").lower().endswith("steering complete")


def blocked_task(blocked: Tag, remaining: Sequence[Task]) -> str:
    """The id of the task that the reason begins with, or else of the one that the loop proposed."""
    first_word = blocked.reason.split()[0].strip("`*:,.").casefold()
    named = [task for task in remaining if task.id.casefold() == first_word] or remaining
    return named[0].id if named else "The loop"
