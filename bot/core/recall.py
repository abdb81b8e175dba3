"""What a later run can recall of a thread: people's messages to the bot, and its answers."""

from dataclasses import dataclass
from typing import Literal

from bot.core import events as e
from bot.core.inputs import ThreadRef

BOT = "steerbot"
RECALLED_FATES = ("task", "steer", "followup", "parked", "answer")


@dataclass(frozen=True, slots=True)
class IndexChange:
    action: Literal["add", "reword", "remove", "remove message"]
    key: str  # unique in its thread; for "remove message", the platform's id
    text: str = ""
    author: str = ""
    message: str = ""  # the platform's id, if it is known


@dataclass(frozen=True, slots=True)
class Recalled:
    thread: ThreadRef
    author: str
    at: float
    text: str  # of a long one, the part around the match


def index_change(event: e.Event) -> IndexChange | None:
    match event:
        case e.MessageReceived() if event.fate in RECALLED_FATES:
            return IndexChange("add", event.id, event.text, event.author.name, event.source)
        case e.PostQueued() if event.post.kind == "answer":
            return IndexChange("add", event.key, event.post.text, BOT)
        case e.MessageEdited():
            return IndexChange("reword", event.id, event.text)
        case e.MessageMoved(fate="withdrawn"):
            return IndexChange("remove", event.id)
        case e.MessageDeleted():
            return IndexChange("remove message", event.source)
    return None
