"""The commands, and how to recognise one. `!help`, the manual and Discord's slash commands all come from here."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Literal

from bot.core.phrases import is_stop
from bot.core.priority import SteeringPriority


@dataclass(frozen=True, slots=True)
class CommandSpec:
    summary: str
    text: Literal["none", "optional", "required"] = "none"
    placeholder: str = "TEXT"
    is_literal: bool = False  # the placeholder is the only text that it takes


COMMANDS = {
    "stop": CommandSpec("Stop the run now"),
    "pause": CommandSpec("Start no further call until someone resumes; any text is a steer", "optional"),
    "resume": CommandSpec("Go on after a pause; any text is a steer", "optional"),
    "protect": CommandSpec("Keep the agent from changing these files or folders in this thread", "required", "PATH"),
    "unprotect": CommandSpec("Lift a protection, if you set it or are an approver", "required", "PATH"),
    "later": CommandSpec("Queue a follow-up for when the run ends", "required"),
    "fyi": CommandSpec("Steer without interrupting", "required"),
    "urgent": CommandSpec("Steer, and have the agent acknowledge it", "required"),
    "now": CommandSpec("Steer, and kill the running tool", "required"),
    "restart": CommandSpec("Stop, keep the files and begin again with a clean context", "optional"),
    "undo": CommandSpec("Restore the files to before the last run"),
    "revoke": CommandSpec("Take back what approvers allowed for this thread, or only what has these words", "optional"),
    "status": CommandSpec("Show what is running and waiting, here or everywhere", "optional", "all", is_literal=True),
    "details": CommandSpec("Post all that the latest run did, as a web page"),
    "new": CommandSpec("Clear this thread's context"),
    "mute": CommandSpec("Count only messages that mention the bot; again to undo"),
    "mode": CommandSpec("Choose what a reply does during a run", "optional", "steer|queue|interrupt"),
    "remember": CommandSpec("Keep a note for every later run in this channel", "required"),
    "notes": CommandSpec("List this channel's notes"),
    "forget": CommandSpec(
        "Drop the note that has this number or these words, or all of this channel's notes", "optional"
    ),
    "loop": CommandSpec("Work through the project's .agent/tasks.json", "optional", "N"),
    "schedules": CommandSpec("List this channel's schedules, to pause, run or delete", "optional", "WORDS"),
    "help": CommandSpec("List the commands"),
}
SHORTCUT_NAME = "Ask steerbot"  # in a message's menu
# The commands whose text is for the model, and how hard each interrupts.
PRIORITIES = {
    "later": SteeringPriority.NORMAL,
    "fyi": SteeringPriority.LOW,
    "urgent": SteeringPriority.URGENT,
    "now": SteeringPriority.INTERRUPT,
}
_COMMAND = re.compile(r"([!/])([a-z][a-z0-9_-]*)(?:(?:[:,]?\s+|=)(.*)|[.!?]*)", re.IGNORECASE | re.DOTALL)


@dataclass(frozen=True, slots=True)
class Command:
    name: str
    text: str = ""

    @property
    def is_for_the_model(self) -> bool:
        return self.name in PRIORITIES

    @property
    def is_a_sentence(self) -> bool:
        return len(self.text.split(maxsplit=1)) > 1


def parse_command(text: str) -> Command | None:
    """The command that `text` is, if any. One that takes no text matches only as the whole message."""
    command, _ = _as_typed(text)
    if command and _is_valid(command):
        return command
    return Command("stop") if is_stop(text) else None


def mistyped_command(text: str) -> Command | None:
    """What looks like a command and is none: its name is unknown, or it has text that it does not take."""
    command, prefix = _as_typed(text)
    if command is None or _is_valid(command):
        return None
    is_about_a_path = prefix == "/" and command.name not in COMMANDS and command.is_a_sentence  # "/tmp is full"
    return None if is_about_a_path else command


def usage(name: str) -> str:
    spec = COMMANDS[name]
    text = {"none": "", "optional": f" [{spec.placeholder}]", "required": f" {spec.placeholder}"}[spec.text]
    return f"!{name}{text}"


def correction(mistyped: Command) -> str:
    name = mistyped.name[:30]
    if name in COMMANDS:
        other = f" other than {COMMANDS[name].placeholder}" if COMMANDS[name].is_literal else ""
        fault = f"!{name} takes no text{other}, so nothing was done. Send !{name} alone."
    else:
        nearest = "".join(f" Did you mean {usage(match)}?" for match in get_close_matches(name, COMMANDS, n=1))
        fault = f"!{name} is not a command.{nearest} !help lists them."
    return f"{fault} If that was meant for the agent, begin with another word."


def _as_typed(text: str) -> tuple[Command | None, str]:
    """The name and text, whether or not there is such a command, and the mark before them."""
    text = text.strip()
    if text.startswith("`") and text.endswith("`"):  # copied from the docs
        text = text.strip("`").strip()
    match = _COMMAND.fullmatch(text)
    if match is None:
        return None, ""
    return Command(match[2].lower(), (match[3] or "").strip()), match[1]


def _is_valid(command: Command) -> bool:
    spec = COMMANDS.get(command.name)
    if spec and spec.is_literal:
        return command.text.lower().strip(".!?-") in ("", spec.placeholder)
    return spec is not None and not (command.text and spec.text == "none")
