"""What the model may be given of all that comes with a message. Whatever is left out is named."""

from dataclasses import replace

from bot.core import briefing, reports
from bot.core.events import MessageEdited, MessageReceived
from bot.core.inputs import Message, Previews, Quote
from bot.core.policy import MAX_MESSAGE_CHARS, Policy
from bot.core.posts import notice
from bot.core.rules import parking, prompts
from bot.core.text import brief, head_and_tail
from bot.core.transaction import Transaction

MAX_QUOTES = 10
MAX_QUOTED_FILES = 10


def screened(message: Message, policy: Policy) -> Message:
    """Without the words of strangers, and within the limits."""
    quotes, left_out = _screen(message.quotes, policy)
    return replace(message, quotes=quotes, unreadable=tuple(dict.fromkeys((*message.unreadable, *left_out))))


def _screen(given: tuple[Quote, ...], policy: Policy) -> tuple[tuple[Quote, ...], list[str]]:
    left_out = []
    kept: list[Quote] = []
    room = MAX_MESSAGE_CHARS
    room_for_files = MAX_QUOTED_FILES
    for quote in dict.fromkeys(given):
        name = brief(quote.author.name, 30)
        if not policy.may_quote(quote.author):
            left_out.append(f"a message from {name}, who is not allowed to use this bot")
            continue
        left_out += quote.unreadable
        if not (quote.text or quote.files):
            continue
        if len(kept) == MAX_QUOTES or room < len(quote.text[:1_000]):
            left_out.append(f"what is quoted from {name}, since the message already quotes as much as one may")
            continue
        if len(quote.text) > room:
            left_out.append(f"the middle of what is quoted from {name}, which is too long: attach it as a file")
        if len(quote.files) > room_for_files:
            left_out.append(f"the quoted files after the first {MAX_QUOTED_FILES}")
        kept.append(Quote(quote.author, head_and_tail(quote.text, room), quote.files[:room_for_files]))
        room -= min(len(quote.text), room)
        room_for_files -= len(kept[-1].files)
    return tuple(kept), left_out


def name_unreadable(tx: Transaction, message: Message) -> None:
    """Once the message has its fate. Only one that the model is to act on is worth a notice."""
    version = tx.thread.versions.get(message.id)
    fate = version.fate if version else "task"  # a shortcut has no message of its own
    if message.unreadable and fate in ("task", "steer", "followup", "answer"):
        parts = reports.listed([brief(part, 300) for part in message.unreadable])
        tx.post(notice(f"I could not read all of {brief(message.author.name, 30)}'s message. Left out:\n{parts}"))


def add_previews(tx: Transaction, previews: Previews) -> None:
    """They steer nothing. A message that the model has read already is followed by them, as context."""
    version = tx.thread.versions.get(previews.message_id)
    entry = tx.thread.inbox.get(version.id) if version else None
    if entry is None:
        return
    known = "".join(each.text for each in tx.thread.inbox.values() if each.id.partition("+")[0] == entry.id)
    quotes, _ = _screen(previews.quotes, tx.policy)
    new = [quote for quote in quotes if briefing.quotes([quote]).strip() not in known]
    text = briefing.quotes(new)
    files = tuple(file for quote in new for file in quote.files)
    if not text or len(known) + len(text) > 2 * MAX_MESSAGE_CHARS:
        return
    if entry.read_by or files:
        tx.emit(MessageReceived(f"{entry.id}+{len(tx.thread.seen)}", entry.author, text, tx.now, "aside", files=files))
    else:
        reword(tx, MessageEdited(entry.id, entry.text + text, entry.edited_at))


def reword(tx: Transaction, edit: MessageEdited) -> None:
    """Changes an unread message, and whatever shows people its text."""
    tx.emit(edit)
    fate = tx.thread.inbox[edit.id].fate
    if fate == "followup":
        prompts.ask_again(tx, "a follow-up was edited")
    elif fate == "parked":  # whoever presses Run must see what would run
        parking.announce(tx)
