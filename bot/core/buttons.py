"""Buttons' labels and actions.

An action names its verb, its target and its thread, so that it still works after a restart.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from os.path import commonprefix
from typing import Literal, TypeAlias

from bot.core.inputs import ThreadRef

MAX_LABEL_CHARS = 75
_OPENING_CHARS = 20
TRIGGER = "trigger"  # the verb of an action that belongs to no thread
Verb: TypeAlias = Literal[
    "pause",
    "resume",
    "details",
    "keep",
    "list",
    "stop",
    "interrupt",
    "steer",
    "choose",
    "allow",
    "run",
    "discard",
    "continue",
    "send",
]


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


def trigger_action(verb: str, name: str) -> str:
    return f"{TRIGGER}|{verb} {name}|"


def button_labels(options: Sequence[str]) -> list[str]:
    """Numbered labels. A long option skips ahead to where it differs from the one most like it."""
    texts = [" ".join(option.split()) for option in options]
    return [_label(number, text, texts) for number, text in enumerate(texts, 1)]


def _label(number: int, text: str, texts: Sequence[str]) -> str:
    label = f"{number}. {text}"
    shared = max((len(commonprefix([text, other])) for other in texts if other != text), default=0)  # noqa: RUF071
    if len(label) > MAX_LABEL_CHARS and shared > MAX_LABEL_CHARS - _OPENING_CHARS:
        earliest = shared - _OPENING_CHARS
        word = text.rfind(" ", earliest, shared) + 1 or earliest
        label = f"{number}. {text[:_OPENING_CHARS]}…{text[word:]}"
    return label.strip() if len(label) <= MAX_LABEL_CHARS else label[: MAX_LABEL_CHARS - 1] + "…"
