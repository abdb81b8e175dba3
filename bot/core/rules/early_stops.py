"""Finds the stop in an input from the live threads alone, for when the journal cannot say whose the input is."""

from bot.core.buttons import Action
from bot.core.commands import parse_command
from bot.core.inputs import Click, Input, Message, Reaction, SlashCommand, ThreadRef
from bot.core.posts import Emoji
from bot.core.rules import channel, controls, destinations, routing, runs
from bot.core.state import Thread
from bot.core.transaction import Transaction


def may_stop(item: Input) -> bool:
    match item:
        case Message():
            command = parse_command(item.text)
        case SlashCommand():
            command, _ = destinations.read_slash(item)
        case Click():
            return Action.parse(item.action).verb == "stop"
        case _:
            return isinstance(item, Reaction) and item.emoji == Emoji.STOP
    return command is not None and command.name == "stop"


def is_meant_for(thread: Thread, item: Input) -> bool:
    match item:
        case Message(thread=ref) | SlashCommand(thread=ThreadRef() as ref):
            return ref.id in _ids_of(thread.ref)
        case SlashCommand():
            is_theirs = thread.run is not None and thread.run.requester.id == item.author.id
            return is_theirs and item.channel == thread.ref.channel
        case Click():
            return Action.parse(item.action).thread_id in _ids_of(thread.ref)
    return isinstance(item, Reaction) and item.message_id in watched(thread)


def try_on(tx: Transaction, item: Input) -> None:
    """Does what the input would do, on a copy of a thread that it is meant for."""
    match item:
        case Message() if destinations.screen(item, tx.policy, in_our_thread=True) == "taken":
            routing.route_unless_for_channel(tx, item, parse_command(item.text))
        case SlashCommand() if tx.policy.allows(item.author):
            command, received = destinations.read_slash(item)
            if item.thread:
                routing.route_slash(tx, item.thread, command, received)
            else:
                channel.stop_own_run(tx, command, received, is_live=True)
        case Click():
            controls.click(tx, Action.parse(item.action), item)
        case Reaction() if destinations.is_meaningful(item):
            controls.react(tx, item)


def _ids_of(ref: ThreadRef) -> tuple[str, ...]:
    return ref.id, ref.alias or ref.id


def obey_sign(tx: Transaction, sign: Reaction) -> None:
    """The bot's own 🛑 on a run's card stands for a stop that an earlier leader could not store."""
    run = tx.thread.run
    if run and run.card_id == sign.message_id and not run.stop:
        runs.stop_live_run(tx, None, sign.at)


def prompt_pages(thread: Thread) -> list[str]:
    return list(thread.run.prompt.pages) if thread.run and thread.run.prompt else []


def watched(thread: Thread) -> list[str]:
    """The messages on which a reaction would stop the run, or decide its prompt."""
    if thread.run is None:
        return []
    task = next((entry.source for entry in thread.entries("task")), "")
    return list(filter(None, (*prompt_pages(thread), thread.run.card_id, task)))
