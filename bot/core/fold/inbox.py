"""Events about people's messages."""

import re
from typing import assert_never

from bot.core import events as e
from bot.core.priority import SteeringPriority
from bot.core.state import Entry, Thread, Version

_URL = re.compile(r"https?://[^\s<>\"`]+")
_FOR_THE_MODEL = ("task", "steer", "followup", "parked", "answer")
_DEALT_WITH_AT_ONCE = ("command", "thanks", "declined")


def apply_to_inbox(thread: Thread, event: e.InboxEvent) -> None:
    match event:
        case e.MessageReceived():
            _receive(thread, event)
        case e.MessageMoved(fate="withdrawn"):
            entry = thread.inbox.pop(event.id)
            if version := _version_of(thread, entry):
                version.withdrawn = True
        case e.MessageMoved():
            _move(thread, thread.inbox[event.id], event.fate)
        case e.MessageEdited():
            _edit(thread, thread.inbox[event.id], event)
        case e.SteerRaised():
            thread.inbox[event.id].priority = SteeringPriority.INTERRUPT
        case e.FilesSaved():
            thread.has_own_files = True
            thread.inbox[event.id].saved = event
        case _:
            assert_never(event)


def _receive(thread: Thread, message: e.MessageReceived) -> None:
    thread.seen.add(message.id)
    thread.names[message.author.id] = message.author.name
    if message.fate == "report":
        thread.reports_received += 1
    elif message.source and message.fate in _FOR_THE_MODEL:
        thread.unattended_runs = 0
    if thread.run:
        thread.run.below_card += 1
    if message.names_bot or message.fate in _FOR_THE_MODEL:
        thread.participants.add(message.author.id)
        _keep_urls(thread, message.text)
    if message.source:
        thread.versions[message.source] = Version(
            id=message.id,
            fate=message.fate,
            command=message.command,
            text_hash=hash(message.text),
            edited_at=message.edited_at,
            run=thread.run.id if thread.run else "",
        )
    # An answer's text travels in its prompt, so only its files need the inbox.
    is_bare_answer = message.fate == "answer" and not message.files
    if message.fate not in _DEALT_WITH_AT_ONCE and not is_bare_answer:
        thread.inbox[message.id] = Entry(
            id=message.id,
            source=message.source,
            author=message.author,
            text=message.text,
            at=message.at,
            fate=message.fate,
            priority=message.priority,
            files=message.files,
            edited_at=message.edited_at,
            command=message.command,
            capped=message.capped,
        )


def _move(thread: Thread, entry: Entry, fate: e.Fate) -> None:
    if entry.capped and fate == "steer" and thread.run:
        thread.run.cap_announced = False  # its notice is used, so the next reply past the cap needs another
    entry.fate = fate
    entry.capped = False


def _edit(thread: Thread, entry: Entry, edit: e.MessageEdited) -> None:
    entry.text = edit.text
    entry.edited_at = edit.edited_at
    if entry.fate != "aside":
        _keep_urls(thread, edit.text)
    if version := _version_of(thread, entry):
        version.text_hash = hash(edit.text)
        version.edited_at = edit.edited_at


def _version_of(thread: Thread, entry: Entry) -> Version | None:
    """None if the entry is not its message's latest version."""
    version = thread.versions.get(entry.source)
    return version if version and version.id == entry.id else None


def _keep_urls(thread: Thread, text: str) -> None:
    for url in _URL.findall(text):
        # Closing punctuation may belong to the URL or to the sentence.
        thread.urls.update((url, url.rstrip(".,;:!?'"), url.rstrip(".,;:!?')]")))
