"""The routing table: an allowed person's message meets exactly one fate. The first row that matches decides."""

from dataclasses import replace

from bot.core import briefing
from bot.core.commands import Command, is_assent, is_thanks, parse_command
from bot.core.events import MessageEdited, MessageMoved, MessageReceived, ThreadOpened
from bot.core.inputs import Message, ThreadRef
from bot.core.policy import MAX_ASIDES, MAX_MESSAGE_CHARS
from bot.core.posts import Post, notice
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


def route(tx: Tx, message: Message, reply: Post | None = None) -> None:
    """`reply` is the result of a command that has already run outside this thread."""
    if is_new(tx.thread, message):
        if tx.thread.since is None:
            tx.emit(ThreadOpened(message.thread, message.at, message.has_earlier))
        if reply:
            record(tx, _received(message), "command")
            tx.post(reply)
        else:
            _by_the_table(tx, message, _received(message))
    elif message.edited_at:
        _edit(tx, message, message.edited_at)


def _by_the_table(tx: Tx, message: Message, received: MessageReceived) -> None:
    thread = tx.thread
    prompt = thread.run.open_prompt if thread.run else None
    is_bare = not message.files
    if len(message.text) > MAX_MESSAGE_CHARS:
        decline(tx, received, f"The limit is {MAX_MESSAGE_CHARS:,} characters. Attach it as a file instead.")
    elif command := parse_command(message.text):
        if reply := commands.run(tx, _with_quotes(command, message), received):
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
        (message.text + briefing.quotes(message.quotes)).strip(),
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
    thread, last = tx.thread, tx.thread.last_consumed
    consumed = last if last and last.source == message.id and not parse_command(last.text) else None
    versions = filter(None, (consumed, _latest_version(thread, message.id)))
    entry = max(versions, key=lambda version: version.edited_at, default=None)
    revision = replace(_received(message), id=f"{message.id}@{edited_at}", at=edited_at)
    if not entry or edited_at <= entry.edited_at or revision.id in thread.seen:
        return
    command = parse_command(message.text)
    name, text = (command.name, _with_quotes(command, message).text) if command else ("", revision.text)
    is_same_kind = name == entry.command and (entry.fate != "aside" or _is_aside(thread, message))
    if is_same_kind and text == entry.text:
        return
    if not is_same_kind or len(message.text) > MAX_MESSAGE_CHARS or (entry is consumed and entry.fate != "answer"):
        withdraw(tx, message.id)
        _by_the_table(tx, message, revision)
    elif not (entry.read_by or entry is consumed):
        tx.emit(MessageEdited(entry.id, text, edited_at))
        if entry.fate == "followup":
            prompts.ask_again(tx, "a follow-up was edited")
    elif entry.fate != "aside":
        put_to_work(tx, replace(revision, text=text, files=(), priority=entry.priority, command=name), "steer")


def _with_quotes(command: Command, message: Message) -> Command:
    carries = command.text and command.name in commands.CARRYING_TEXT
    return replace(command, text=command.text + briefing.quotes(message.quotes)) if carries else command


def withdraw(tx: Tx, message_id: str) -> None:
    """A deleted message is withdrawn if no model has read it."""
    entry = _latest_version(tx.thread, message_id)
    if entry and not entry.read_by:
        tx.emit(MessageMoved(entry.id, "withdrawn"))


def _latest_version(thread: Thread, message_id: str) -> Entry | None:
    return next((entry for entry in reversed(thread.inbox.values()) if entry.source == message_id), None)
