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


def try_on(tx: Transaction, item: Input) -> None:
    """On a copy of any live thread. It does what the input would do there, which is mostly nothing."""
    match item:
        case Message():
            _message(tx, item)
        case SlashCommand():
            _slash_command(tx, item)
        case Click() if (action := Action.parse(item.action)).thread_id in _ids_of(tx.thread.ref):
            controls.click(tx, action, item)
        case Reaction() if destinations.is_meaningful(item) and item.message_id in watched(tx.thread):
            controls.react(tx, item)


def _message(tx: Transaction, message: Message) -> None:
    is_here = message.thread.id in _ids_of(tx.thread.ref)
    is_taken = destinations.screen(message, tx.policy, in_our_thread=is_here) == "taken"
    if is_here and is_taken:
        routing.route_unless_for_channel(tx, message, parse_command(message.text))


def _slash_command(tx: Transaction, slash: SlashCommand) -> None:
    command, received = destinations.read_slash(slash)
    if slash.channel != tx.thread.ref.channel or not tx.policy.allows(slash.author):
        return
    if slash.thread is None:
        channel.stop_own_run(tx, command, received, is_live=True)
    elif slash.thread.id in _ids_of(tx.thread.ref):
        routing.route_slash(tx, slash.thread, command, received)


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
