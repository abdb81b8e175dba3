"""The routing table: an allowed person's message meets exactly one fate. The first row that matches decides."""

from dataclasses import replace

from bot.core.commands import Command, is_assent, is_thanks, parse_command
from bot.core.events import MessageEdited, MessageMoved, MessageReceived, ThreadOpened
from bot.core.inputs import Message, ThreadRef
from bot.core.policy import MAX_ASIDES, MAX_MESSAGE_CHARS
from bot.core.posts import notice
from bot.core.rules import commands, prompts
from bot.core.rules.inbox import decline, put_to_work, record
from bot.core.state import Entry, Thread
from bot.core.transaction import Tx


def is_addressed(message: Message) -> bool:
    return message.names_bot or message.thread.direct


def is_new(thread: Thread, message: Message) -> bool:
    """Whether `route` will give the message a fate."""
    if message.id in thread.seen:
        return False
    if thread.since is None:
        return is_addressed(message)
    return message.at >= thread.since or is_addressed(message)


def route(tx: Tx, message: Message, reply: str = "") -> None:
    """`reply` is the result of a command that has already run in the channel's own journal."""
    thread = tx.thread
    if not is_new(thread, message):
        if message.edited_at:
            _edit(tx, message, message.edited_at)
        return
    if thread.since is None:
        tx.emit(ThreadOpened(message.thread, message.at, message.has_earlier))

    received = _received(message)
    prompt = thread.run.open_prompt if thread.run else None
    is_bare = not message.files
    if len(message.text) > MAX_MESSAGE_CHARS:
        decline(tx, received, f"The limit is {MAX_MESSAGE_CHARS:,} characters. Attach it as a file instead.")
    elif command := parse_command(message.text):
        if reply := commands.run(tx, command, received) or reply:
            tx.post(notice(reply))
    elif _is_aside(thread, message):
        record(tx, received, "aside")
        for oldest in [entry for entry in thread.entries("aside") if not entry.read_by][:-MAX_ASIDES]:
            tx.emit(MessageMoved(oldest.id, "withdrawn"))
    elif is_bare and not received.text:
        record(tx, received, "command")
        tx.post(notice("I am here. Tell me what to do, or send !help."))
    elif prompt and prompt.opened.kind == "approval" and is_bare and is_assent(message.text):
        record(tx, received, "command")
        tx.post(notice(f"A reply does not approve, and the request is still open. {tx.policy.approve_hint}"))
    elif prompt and prompt.opened.kind == "question" and prompt.message_id and message.at >= prompt.posted_at:
        record(tx, received, "answer")
        prompts.answer(tx, prompt, message.author, received.text or "(see the attached files)")
    elif not thread.run and is_bare and is_thanks(message.text):
        record(tx, received, "thanks")
    else:
        put_to_work(tx, received, thread.mode or tx.policy.busy_mode)


def route_slash(tx: Tx, ref: ThreadRef, command: Command, message: MessageReceived) -> str:
    """A platform's own command, used in a thread. Returns the reply for the caller."""
    if message.id in tx.thread.seen:
        return ""
    if tx.thread.since is None:
        if command.name not in (*commands.CARRYING_TEXT, "loop") and not command.text:
            return "I have no run in this thread. Mention me to start one."
        tx.emit(ThreadOpened(ref, message.at, has_earlier=True))
    return commands.run(tx, command, message)


def _received(message: Message) -> MessageReceived:
    return MessageReceived(
        message.id,
        message.author,
        message.text.strip(),
        message.at,
        "command",
        message.id,
        files=message.files,
        edited_at=message.edited_at or 0,
        names_bot=message.names_bot,
    )


def _is_aside(thread: Thread, message: Message) -> bool:
    if message.names_bot:
        return False
    to_others = message.opens_with_other or not (thread.by_bot or message.author.id in thread.participants)
    return thread.muted or (to_others and not thread.ref.direct)


def _edit(tx: Tx, message: Message, edited_at: float) -> None:
    entry = _latest_version(tx.thread, message.id)
    if entry is None or edited_at <= entry.edited_at or len(message.text) > MAX_MESSAGE_CHARS:
        return
    command = parse_command(message.text)
    if command and command.name in commands.CARRYING_TEXT and command.text:
        message, command = replace(message, text=command.text), None
    revision = replace(_received(message), id=f"{message.id}@{edited_at}", at=edited_at, files=())
    now_addressed = entry.fate == "aside" and not _is_aside(tx.thread, message)
    if revision.id in tx.thread.seen or (revision.text == entry.text and not now_addressed):
        return
    if command or now_addressed:
        withdraw(tx, message.id)
        _reissue(tx, command, replace(revision, files=message.files))
    elif not entry.read_by:
        tx.emit(MessageEdited(entry.id, revision.text, edited_at))
        if entry.fate == "followup":
            prompts.ask_again(tx, "a follow-up was edited")
    elif entry.fate != "aside":
        put_to_work(tx, revision, "steer")


def _reissue(tx: Tx, command: Command | None, revision: MessageReceived) -> None:
    if command is None:
        put_to_work(tx, revision, tx.thread.mode or tx.policy.busy_mode)
    elif reply := commands.run(tx, command, revision):
        tx.post(notice(reply))


def withdraw(tx: Tx, message_id: str) -> None:
    """A deleted message is withdrawn if no model has read it."""
    entry = _latest_version(tx.thread, message_id)
    if entry and not entry.read_by:
        tx.emit(MessageMoved(entry.id, "withdrawn"))


def _latest_version(thread: Thread, message_id: str) -> Entry | None:
    return next((entry for entry in reversed(thread.inbox.values()) if entry.source == message_id), None)
