"""A button's action names its verb, its target and its thread, so that it still works after a restart."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from bot.core.inputs import ThreadRef

Verb: TypeAlias = Literal["stop", "interrupt", "choose", "allow", "run", "discard", "continue"]


@dataclass(frozen=True, slots=True)
class Action:
    verb: str
    target: str
    thread_id: str

    @classmethod
    def parse(cls, text: str) -> "Action":
        verb, _, rest = text.partition("|")
        target, _, thread_id = rest.partition("|")
        return cls(verb, target, thread_id)


def action(verb: Verb, target: str, thread: ThreadRef) -> str:
    return f"{verb}|{target}|{thread.id}"
