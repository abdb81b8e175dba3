"""The routing table: an allowed person's message meets exactly one fate. The first row that matches decides."""

from dataclasses import dataclass, replace
from typing import assert_never

from bot.core import phrases, reports
from bot.core.commands import COMMANDS, Command, correction, mistyped_command, parse_command
from bot.core.events import MessageMoved, MessageReceived, ThreadOpened
from bot.core.inputs import Message, ThreadRef
from bot.core.policy import MAX_ASIDES, MAX_MESSAGE_CHARS
from bot.core.posts import Post, notice
from bot.core.rules import commands, destinations, edits, hearing, inbox, listing, prompts, quoting
from bot.core.state import Prompt, Thread
from bot.core.transaction import Transaction


@dataclass(frozen=True, slots=True)
class Errand:
    """A command that reaches beyond its thread, and so cannot run in that thread's transaction."""

    command: Command
    received: MessageReceived
    destination: destinations.Destination


def route_unless_for_channel(tx: Transaction, message: Message, command: Command | None) -> Errand | None:
    """One transaction decides both, or the thread could change in between. An errand's reply goes to `route_errand`."""
    if command and (received := to_be_routed(tx.thread, message)):
        destination = destinations.of_command(tx.thread, message, command)
        if destination != "thread" or listing.is_asked_by(command):
            return Errand(command, received, destination)
    route(tx, message)
    return None


def route_errand(tx: Transaction, message: Message, errand: Errand, reply: Post) -> None:
    """If the thread has opened meanwhile, a stop is for its run, whatever was found in the channel."""
    destination = destinations.of_command(tx.thread, message, errand.command)
    route(tx, message, reply if destination == errand.destination or listing.is_asked_by(errand.command) else None)


def to_be_routed(thread: Thread, message: Message) -> MessageReceived | None:
    """The message or its edit, if the table has yet to give it a fate."""
    if hearing.is_new(thread, message):
        return hearing.received(message)
    if edits.fate_of(thread, message) == "rerouted":
        return hearing.revision(message)
    return None


def route(tx: Transaction, message: Message, channel_reply: Post | None = None) -> None:
    """`channel_reply` is the result of a command that has already run for the whole channel."""
    if hearing.is_new(tx.thread, message):
        if tx.thread.since is None:
            tx.emit(ThreadOpened(message.thread, message.at, message.has_earlier))
        _by_the_table(tx, message, hearing.received(message), channel_reply)
        quoting.name_unreadable(tx, message)
        return
    fate = edits.fate_of(tx.thread, message)
    if fate not in ("rewritten", "nothing"):
        edits.retract_earlier_wording(tx, hearing.revision(message))
    match fate:
        case "rerouted":
            inbox.withdraw(tx, message.id)
            _by_the_table(tx, message, hearing.revision(message), channel_reply)
        case "rewritten":
            edits.rewrite(tx, hearing.revision(message))
        case "steer":
            edits.steer(tx, hearing.revision(message))
        case "too late":
            edits.refuse(tx, hearing.revision(message))
        case "nothing":
            pass
        case _:
            assert_never(fate)
    if fate not in ("too late", "nothing"):
        quoting.name_unreadable(tx, message)


def _by_the_table(tx: Transaction, message: Message, received: MessageReceived, channel_reply: Post | None) -> None:
    thread = tx.thread
    prompt = thread.open_prompt
    is_bare = not (message.files or message.quotes)
    if channel_reply:
        _reply(tx, received, channel_reply)
    elif len(message.text) > MAX_MESSAGE_CHARS:
        inbox.decline(tx, received, f"The limit is {MAX_MESSAGE_CHARS:,} characters. Attach it as a file instead.")
    elif command := _command(thread, message):
        if reply := commands.run(tx, command, received):
            tx.post(notice(reply))
    elif hearing.is_overheard(thread, message):
        _overhear(tx, received)
    elif is_bare and not received.text:
        _reply(tx, received, notice("I am here. Tell me what to do, or send !help."))
    elif mistyped := _mistyped(thread, message):
        _reply(tx, received, notice(correction(mistyped)))
    elif prompt and prompt.opened.kind == "approval" and is_bare and phrases.is_assent(message.text):
        _reply(tx, received, notice(_how_to_approve(tx, message)))
    elif prompt and _answers(prompt, message):
        inbox.record(tx, replace(received, command=""), "answer")
        prompts.answer(tx, prompt, message.author, received.text or "(see the attached files)")
    elif not thread.run and is_bare and phrases.is_thanks(message.text):
        inbox.record(tx, received, "thanks")
    else:
        inbox.put_to_work(tx, received, thread.busy_mode(tx.policy.busy_mode))


def _command(thread: Thread, message: Message) -> Command | None:
    """A word such as "alto" means stop, but also high: it chooses that option if the open question offers it."""
    prompt = thread.open_prompt
    names_an_option = prompt and _answers(prompt, message) and prompts.option_named(prompt, message.text)
    if names_an_option and phrases.is_foreign_stop(message.text):
        return None
    return parse_command(message.text)


def _reply(tx: Transaction, received: MessageReceived, reply: Post) -> None:
    inbox.record(tx, received, "command")
    tx.post(reply)


def _overhear(tx: Transaction, received: MessageReceived) -> None:
    inbox.record(tx, received, "aside")
    if tx.thread.run:
        tx.whisper_once(received.author, reports.how_to_steer(tx.policy), about=received.source, topic="overheard")
    unread = [entry for entry in tx.thread.entries("aside") if not entry.read_by]
    for oldest in unread[:-MAX_ASIDES]:
        tx.emit(MessageMoved(oldest.id, "withdrawn"))


def _mistyped(thread: Thread, message: Message) -> Command | None:
    """During a run, "!wait", "!stop nginx" and "!undo the rename" may be objections, so they steer."""
    command = mistyped_command(message.text)
    if command is None:
        return None
    may_object = command.name not in COMMANDS or command.name == "stop" or command.is_a_sentence
    return None if thread.run and may_object else command


def _how_to_approve(tx: Transaction, message: Message) -> str:
    may_approve = tx.policy.may_approve(message.author, tx.run.requester)
    how = tx.policy.approve_hint if may_approve else reports.who_may_approve(tx.thread, tx.policy)
    return f"A reply does not approve, and the request is still open. {how}"


def _answers(prompt: Prompt, message: Message) -> bool:
    """Only what was written with the question in sight."""
    return prompt.opened.kind == "question" and bool(prompt.message_id) and message.at >= prompt.posted_at


def route_slash(tx: Transaction, ref: ThreadRef, command: Command, received: MessageReceived) -> str:
    """A platform's own command, used in a thread. Returns the reply for the caller."""
    if received.id in tx.thread.seen:
        return ""
    if tx.thread.since is None:
        gives_work = command.is_for_the_model or command.name == "loop" or command.text
        if not gives_work:
            return "I have no run in this thread. Mention me to start one."
        tx.emit(ThreadOpened(ref, received.at, has_earlier=True))
    return commands.run(tx, command, received)
