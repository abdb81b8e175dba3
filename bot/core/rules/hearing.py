"""Whether a message is for the bot, and the form in which it is stored."""

from dataclasses import replace

from bot.core import briefing
from bot.core.commands import PRIORITIES, Command, parse_command
from bot.core.events import MessageReceived
from bot.core.inputs import Message
from bot.core.state import Thread


def is_addressed(message: Message) -> bool:
    return message.names_bot or message.thread.direct


def is_new(thread: Thread, message: Message) -> bool:
    """Talk from before the bot was called is not: a run reads it as background."""
    if message.id in thread.seen:
        return False
    came_since_the_bot = thread.since is not None and message.at >= thread.since
    return came_since_the_bot or is_addressed(message)


def is_for_someone_else(message: Message) -> bool:
    return message.opens_with_other and not is_addressed(message)


def is_overheard(thread: Thread, message: Message) -> bool:
    """Who steers. In a thread that is about the task, everyone does while it runs; otherwise, those who joined in."""
    if message.names_bot:
        return False
    if thread.muted or is_for_someone_else(message):
        return True
    if thread.ref.direct or message.author.id in thread.participants:
        return False
    return thread.joined_later or not _was_sent_during_a_run(thread, message)


def _was_sent_during_a_run(thread: Thread, message: Message) -> bool:
    """An objection that arrives just after the run's end was still meant for it."""
    last = thread.last_run
    return thread.run is not None or (last is not None and message.at < last.ended_at)


def received(message: Message) -> MessageReceived:
    """With its fate still to be decided."""
    plain = MessageReceived(
        id=message.id,
        author=message.author,
        text=message.text,
        at=message.at,
        fate="command",
        source=message.id,
        files=message.files,
        edited_at=message.edited_at or 0,
        names_bot=message.names_bot,
    )
    command = parse_command(message.text)
    whole = replace(plain, files=briefing.files_of(message))
    if command is None:
        return replace(whole, text=(message.text + briefing.extras(message)).strip())
    if command.is_for_the_model:
        return as_command(whole, replace(command, text=(command.text + briefing.extras(message)).strip()))
    return as_command(plain, command)


def as_command(message: MessageReceived, command: Command) -> MessageReceived:
    """The model is given a command's text without the command."""
    if command.is_for_the_model:
        return replace(message, command=command.name, text=command.text, priority=PRIORITIES[command.name])
    return replace(message, command=command.name)


def revision(message: Message) -> MessageReceived:
    """An edit, as a message of its own that was sent when the edit was made."""
    assert message.edited_at
    return replace(received(message), id=f"{message.id}@{message.edited_at}", at=message.edited_at)
