"""Where an input goes before any thread's routing table sees it: nowhere, to its thread, or to its whole channel."""

from typing import Literal, TypeAlias

from bot.core.commands import Command, parse_command
from bot.core.events import MessageReceived
from bot.core.inputs import TERMINAL, Message, Reaction, SlashCommand
from bot.core.policy import MAX_MESSAGE_CHARS, Policy
from bot.core.posts import APPROVING, DENYING, Emoji
from bot.core.rules import hearing
from bot.core.state import Thread

Destination: TypeAlias = Literal["thread", "channel notes", "channel triggers", "channel runs"]
Screening: TypeAlias = Literal["ignored", "refused", "only an approver", "taken"]
_ABOUT_NOTES = ("remember", "notes", "forget")
_ABOUT_RUNS = ("stop", "status")


def screen(message: Message, policy: Policy, *, in_our_thread: bool) -> Screening:
    """A stranger is refused only when they try to use the bot, and not for talking near it."""
    is_addressed = hearing.is_addressed(message)
    if message.author.bot or not (is_addressed or in_our_thread):
        return "ignored"
    if policy.allows(message.author):
        return "taken"
    if is_addressed or parse_command(message.text):
        return "refused"
    return "only an approver" if policy.names_as_approver(message.author) else "ignored"


def of_command(thread: Thread, message: Message, command: Command) -> Destination:
    if len(message.text) > MAX_MESSAGE_CHARS:
        return "thread"  # which declines it
    if command.name in _ABOUT_NOTES:
        return "channel notes"
    if command.name == "schedules":
        return "channel triggers"
    ref = message.thread
    is_the_only_thread = ref.direct and ref.channel in (ref.id, TERMINAL)
    is_at_top_level = thread.since is None and not message.has_earlier and not is_the_only_thread
    return "channel runs" if is_at_top_level and command.name in _ABOUT_RUNS else "thread"


def read_slash(slash: SlashCommand) -> tuple[Command, MessageReceived]:
    """Anything that is no command asks for help."""
    text = "!" + slash.text.strip().lstrip("!/")
    command = parse_command(text) or Command("help")
    received = MessageReceived(slash.id, slash.author, text, slash.at, "command", names_bot=True)
    return command, hearing.as_command(received, command)


def of_slash(slash: SlashCommand, command: Command) -> Destination | Literal["help", "absent", "nowhere"]:
    if command.name == "help":
        return "help"
    if command.name in _ABOUT_NOTES:
        return "channel notes"
    if command.name == "schedules":
        return "channel triggers"
    if not slash.bot_is_present and command.name not in _ABOUT_RUNS:
        return "absent"
    if slash.thread:
        return "thread"
    return "channel runs" if command.name in _ABOUT_RUNS else "nowhere"


def is_meaningful(reaction: Reaction) -> bool:
    return not reaction.author.bot and reaction.emoji in (*APPROVING, *DENYING, Emoji.STOP)
