"""A reply while the model is still writing it. None of this is stored."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

DeltaKind: TypeAlias = Literal["text", "reasoning", "tool", "end"]


@dataclass(frozen=True, slots=True)
class Delta:
    """More of the reply's text or reasoning, or the name of a tool whose call is being written. Secrets are masked.

    `end` closes the draft, whether it became a reply or was dropped. Whatever follows belongs to a new one.
    """

    kind: DeltaKind
    text: str = ""


@dataclass(frozen=True, slots=True)
class Draft:
    """The end of what has been written."""

    text: str = ""
    reasoning: str = ""
    tool: str = ""

    @property
    def words(self) -> str:
        return self.text.strip() or self.reasoning.strip()

    def after(self, delta: Delta, keep: int) -> "Draft":
        """`keep` is how many characters of each kind of words to keep."""
        match delta.kind:
            case "text":
                return Draft((self.text + delta.text)[-keep:], self.reasoning)
            case "reasoning":
                return Draft(self.text, (self.reasoning + delta.text)[-keep:])
            case "tool":
                return Draft(self.text, self.reasoning, delta.text)
            case "end":
                return Draft()
