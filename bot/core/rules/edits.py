"""What becomes of an edit. Every one that changes a message for the bot has a fate that its author can see."""

from dataclasses import replace
from typing import Literal, TypeAlias

from bot.core.commands import COMMANDS, PRIORITIES
from bot.core.events import MessageDeleted, MessageEdited, MessageReceived
from bot.core.inputs import Message
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.recall import RECALLED_FATES
from bot.core.rules import hearing, inbox, quoting
from bot.core.state import Entry, Thread, Version
from bot.core.text import brief
from bot.core.transaction import Transaction

EditFate: TypeAlias = Literal[
    "nothing",  # it changes nothing, has been seen, or is among people
    "rewritten",  # the unread message has the new text, and keeps its place
    "steer",  # the run has read the old text, and is told the new
    "rerouted",  # it is another kind of message now, and goes through the routing table
    "too late",  # the work is over, and mending a typo must not start it again
]
_STARTING_WORK = ("restart", "loop")


def fate_of(thread: Thread, message: Message) -> EditFate:
    earlier = thread.versions.get(message.id)
    if earlier is None or not message.edited_at or message.edited_at <= earlier.edited_at:
        return "nothing"
    edit = hearing.revision(message)
    if edit.id in thread.seen or _changes_nothing(earlier, edit):
        return "nothing"
    is_bot_command = edit.command in COMMANDS and edit.command not in PRIORITIES
    if is_bot_command and edit.command != earlier.command:
        return "rerouted"
    if earlier.fate == "answer":
        return _of_answer(thread, earlier, edit)
    if entry := thread.inbox.get(earlier.id):
        return _of_waiting(thread, entry, message, edit)
    return _of_finished(earlier, edit)


def _changes_nothing(earlier: Version, edit: MessageReceived) -> bool:
    if edit.command != earlier.command or (earlier.fate == "aside" and edit.names_bot):
        return False
    takes_no_text = edit.command in COMMANDS and COMMANDS[edit.command].text == "none"
    return takes_no_text or hash(edit.text) == earlier.text_hash


def _of_answer(thread: Thread, earlier: Version, edit: MessageReceived) -> EditFate:
    if not thread.run or thread.run.id != earlier.run:
        return "too late"
    return "rerouted" if edit.command or not _can_be_read(edit) else "steer"


def _of_waiting(thread: Thread, entry: Entry, message: Message, edit: MessageReceived) -> EditFate:
    """The message is unread, or the live run has read it."""
    if entry.fate == "aside":
        keeps_its_kind = hearing.is_overheard(thread, message) and not entry.read_by
    else:
        keeps_its_kind = not hearing.is_for_someone_else(message) or bool(edit.command)
    if not keeps_its_kind or edit.command != entry.command or not _can_be_read(edit):
        return "rerouted"
    return "steer" if entry.read_by else "rewritten"


def _of_finished(earlier: Version, edit: MessageReceived) -> EditFate:
    """The message has left the inbox, or was dealt with as it came."""
    if earlier.fate == "aside":
        if not edit.names_bot and not edit.command:
            return "nothing"
        return "too late" if earlier.withdrawn else "rerouted"
    if earlier.fate in ("command", "thanks", "declined"):
        would_start_it_again = edit.command == earlier.command and edit.command in _STARTING_WORK
        return "too late" if would_start_it_again else "rerouted"
    return "too late"


def _can_be_read(edit: MessageReceived) -> bool:
    return bool(edit.text or edit.files) and len(edit.text) <= MAX_MESSAGE_CHARS


def retract_earlier_wording(tx: Transaction, edit: MessageReceived) -> None:
    """People edit a message to take words back, such as a pasted password, so no other thread may quote them."""
    can_be_recalled = tx.thread.versions[edit.source].fate in RECALLED_FATES
    was_refused_before = (edit.author.id, edit.id) in tx.thread.whispered  # the platform has sent it again
    if can_be_recalled and not was_refused_before:
        tx.emit(MessageDeleted(edit.source))


def rewrite(tx: Transaction, edit: MessageReceived) -> None:
    entry = tx.thread.inbox[tx.thread.versions[edit.source].id]
    quoting.reword(tx, MessageEdited(entry.id, edit.text, edit.edited_at))


def steer(tx: Transaction, edit: MessageReceived) -> None:
    inbox.put_to_work(tx, replace(edit, files=()), "steer")


def refuse(tx: Transaction, edit: MessageReceived) -> None:
    text = (
        f"Your edit (“{brief(edit.text, 40)}”) came after I had dealt with that message, so it changes nothing. "
        "To have it done, send it as a new message."
    )
    tx.whisper_once(edit.author, text, about=edit.source, topic=edit.id)
