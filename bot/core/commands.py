"""Recognises commands, and the few bare phrases that mean something to the bot itself."""

import re
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, slots=True)
class CommandSpec:
    summary: str
    text: Literal["none", "optional", "required"] = "none"
    placeholder: str = "TEXT"


COMMANDS = {
    "stop": CommandSpec("Stop the run now"),
    "later": CommandSpec("Queue a follow-up for when the run ends", "required"),
    "fyi": CommandSpec("Steer without interrupting", "required"),
    "urgent": CommandSpec("Steer, and have the agent acknowledge it", "required"),
    "now": CommandSpec("Steer, and kill the running tool", "required"),
    "restart": CommandSpec("Stop, keep the files and begin again with a clean context", "optional"),
    "undo": CommandSpec("Restore the files to before the last run"),
    "status": CommandSpec("Show what is running and waiting"),
    "new": CommandSpec("Clear this thread's context"),
    "mute": CommandSpec("Count only messages that mention the bot; again to undo"),
    "mode": CommandSpec("Choose what a reply does during a run", "optional", "steer|queue|interrupt"),
    "remember": CommandSpec("Keep a note for every later run in this channel", "required"),
    "forget": CommandSpec("Drop this channel's notes"),
    "loop": CommandSpec("Work through the project's .agent/tasks.json", "optional", "N"),
    "help": CommandSpec("List the commands"),
}


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    text: str = ""


_COMMAND = re.compile(r"[!/]([a-z]+)(?:[:,]?\s+(.*)|[.!?]*)", re.IGNORECASE | re.DOTALL)
_STOP = re.compile(
    r"((please|pls|ok|okay|no|wait|just) )*((stop|cancel|abort|halt) ?)+"
    r"( ?(it|that|this|now|everything|please|pls|right now|the run))*"
)
_ASSENT = re.compile(
    r"((yes|y|yep|yeah|yup|ok|okay|k|sure|lgtm|approved?|go|go ahead|go for it|do it|ship it|proceed|confirm(ed)?"
    r"|sounds good|looks good|please) ?)+"
)
_THANKS = re.compile(r"((ok|great|perfect|nice|cool|many) )?(thanks|thank you|thx|ty|cheers)( (a lot|so much))?")
_APPROVING_EMOJI = re.compile(r"([👍✅][🏻-🏿\ufe0f]?|\+1|:(\+1|thumbsup|white_check_mark):(:skin-tone-\d:)?)")
_WORD = re.compile(r":[\w+-]+:|([^\W_]+)")  # Slack spells emoji as :name:, and those are no words
_LONGEST_PHRASE = 60


def parse_command(text: str) -> Command | None:
    """The command that `text` is, if any. One that takes no text matches only as the whole message."""
    text = text.strip()
    if text.startswith("`") and text.endswith("`"):  # copied from the docs
        text = text.strip("`").strip()
    if match := _COMMAND.fullmatch(text):
        name, rest = match[1].lower(), (match[2] or "").strip()
        if name in COMMANDS and not (rest and COMMANDS[name].text == "none"):
            return Command(name, rest)
    if _is_only(_STOP, text) or text in ("🛑", ":octagonal_sign:", ":stop_sign:"):
        return Command("stop")
    return None


def is_assent(text: str) -> bool:
    return _is_only(_ASSENT, text) or bool(_APPROVING_EMOJI.fullmatch(text.strip()))


def is_thanks(text: str) -> bool:
    return _is_only(_THANKS, text)


def _is_only(phrase: re.Pattern[str], text: str) -> bool:
    return len(text) <= _LONGEST_PHRASE and bool(phrase.fullmatch(" ".join(filter(None, _WORD.findall(text.lower())))))
