"""A channel's notes, which every later run reads. The agent can only propose one; a person keeps it."""

import re
from dataclasses import replace

from bot.core import reports
from bot.core.buttons import Action, action
from bot.core.commands import Command, usage
from bot.core.events import MessageReceived, NoteKept, NoteProposed, Remembered
from bot.core.inputs import Click
from bot.core.policy import MAX_MEMORY_CHARS
from bot.core.posts import Block, Button, Post, notice, plain
from bot.core.rules import inbox
from bot.core.state import Thread
from bot.core.text import brief, count, visible
from bot.core.transaction import Transaction

MAX_PROPOSED_CHARS = 500
MAX_PROPOSALS = 3  # in a run
_PLACE_IN_THE_LIST = re.compile(r"#?\d\d?")  # a longer number may be a note's word, such as a port
_TOO_LONG = f"Not kept: notes here are limited to {MAX_MEMORY_CHARS:,} characters. Shorten it, or !forget another."


def run_command(tx: Transaction, command: Command, message: MessageReceived) -> str:
    """Runs in the channel's own journal, which outlives its threads."""
    if command.name == "notes":
        return _list(tx.thread.memories)
    if command.name == "remember" and not command.text:
        return f"!remember needs text after it: {usage('remember')}"
    if message.id in tx.thread.seen:
        return "Done."
    inbox.record(tx, replace(message, source="", files=()), "command")  # a deletion or reaction is for its thread
    reply = _remember(tx, command.text, message) if command.name == "remember" else _forget(tx, command.text)
    return f"{reply} A note takes no files, so they were left out." if message.files else reply


def _list(notes: tuple[str, ...]) -> str:
    if not notes:
        return f"There are no notes here. Add one with {usage('remember')}"
    lines = (f"{number}. {note}" for number, note in enumerate(notes, 1))
    return "\n".join(["Every run here reads these notes. Drop one with !forget and its number.", *lines])


def _remember(tx: Transaction, text: str, message: MessageReceived) -> str:
    return _add(tx, brief(message.author.name), text) or (
        f"Remembered for later runs here ({count(len(tx.thread.memories), 'note')} in all)."
    )


def _add(tx: Transaction, author: str, text: str) -> str:
    """Returns why it was not kept, if it was not."""
    notes = tx.thread.memories
    if sum(map(len, notes)) + len(text) > MAX_MEMORY_CHARS:
        return _TOO_LONG
    tx.emit(Remembered((*notes, f"{author}: {text}")))
    return ""


def _forget(tx: Transaction, text: str) -> str:
    notes = tx.thread.memories
    if not text or not notes:
        tx.emit(Remembered(()))
        return f"Forgot {count(len(notes), 'note')}."
    words = _comparable(text)
    matching = [note for note in notes if words and words in _comparable(note)]
    matching = [note for note in matching if _comparable(note).endswith(f": {words}")] or matching
    numbered = [note for number, note in enumerate(notes, 1) if words.lstrip("#") == str(number)]
    if not numbered and _PLACE_IN_THE_LIST.fullmatch(words):
        return f"There is no note {words}, so none was dropped. !notes lists them."
    matching = numbered or matching
    if len(set(matching)) != 1:
        problem = "Several notes have" if matching else "No note has"
        choices = reports.listed([brief(note, 200) for note in matching or notes], 20)
        return f"{problem} those words, so none was dropped. Give words from one of these:\n{choices}"
    tx.emit(Remembered(tuple(note for note in notes if note not in matching)))
    return f"Forgot “{brief(matching[0], 200)}”."


def _comparable(text: str) -> str:
    return " ".join(text.casefold().split()).strip("\"'`“”‘’.! ")


def propose(tx: Transaction, text: str) -> str:
    """Returns why it was not proposed, if it was not."""
    if tx.run.notes_proposed >= MAX_PROPOSALS:
        return f"Not proposed: a run may propose {MAX_PROPOSALS} notes."
    key = tx.next_post_key
    note = visible(" ".join(tx.mask(text).split()))  # what is kept is what was seen, on one line
    tx.emit(NoteProposed(key, note))
    blocks = (plain("Keep this note for every later run in this channel?"), Block("verbatim", note))
    tx.post(Post("notice", blocks, (Button("Keep note", action("keep", key, tx.thread.ref), "primary"),)))
    return ""


def proposal(thread: Thread, clicked: Action) -> str | None:
    return thread.proposed_notes.get(clicked.target) if clicked.verb == "keep" else None


def keep(tx: Transaction, note: str, click: Click) -> str:
    """In the channel's journal. Returns why it was not kept, if it was not. A repeat changes nothing."""
    if not tx.policy.allows(click.author):
        return reports.not_allowed(click.author, tx.policy)
    if any(kept.endswith(f": {note}") for kept in tx.thread.memories):
        return ""
    return _add(tx, f"{brief(click.author.name)} accepted", note)


def announce(tx: Transaction, clicked: Action, click: Click) -> None:
    """In the thread of the proposal, once the channel has the note."""
    if note := proposal(tx.thread, clicked):
        tx.emit(NoteKept(clicked.target))
        tx.post(notice(f"{brief(click.author.name)} kept the note “{brief(note, 60)}”. !notes lists them all."))
