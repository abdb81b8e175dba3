"""Brings people's messages, their files and the thread's earlier talk into a history."""

from functools import partial

from bot.core import briefing
from bot.core.errors import SteerbotError
from bot.core.events import EarlierRead, FilesSaved, Told
from bot.core.masking import masked
from bot.core.posts import notice
from bot.core.rules import quoting
from bot.core.state import MAIN, Entry, Thread
from bot.core.transaction import Transaction
from bot.run import attachments
from bot.run.context import RunContext

_EARLIER_FILES = 5
_UNREADABLE = "[This thread has earlier messages, which could not be read. Ask for what you need.]"


async def read_inbox(context: RunContext, name: str) -> None:
    """Everything unread becomes one user message, after all tool results."""
    while unread := _unread(context.state, name):
        for entry in filter(_lacks_files, unread):
            await _save_files(context, entry)
        if await context.commit(partial(_read, name=name)):
            return


def _unread(thread: Thread, name: str) -> list[Entry]:
    asides = [entry for entry in thread.entries("aside") if not entry.read_by] if name == MAIN else []
    return sorted(asides + thread.unread(name), key=lambda entry: entry.at)


def _lacks_files(entry: Entry) -> bool:
    return bool(entry.files) and not entry.saved


def _read(tx: Transaction, name: str) -> bool:
    """False if more files have come meanwhile."""
    entries = _unread(tx.thread, name)
    if any(map(_lacks_files, entries)):
        return False
    if entries and not tx.run.stop:
        has_work = name == MAIN or tx.thread.contexts[name].steps > 0
        text = briefing.messages(entries, interrupting=has_work)
        tx.emit(Told(name, text, ids=tuple(entry.id for entry in entries)))
    return True


async def _save_files(context: RunContext, entry: Entry) -> None:
    fetched = await attachments.fetch(context, entry.files)

    def record(tx: Transaction) -> None:
        if entry.id in tx.thread.inbox and not tx.thread.inbox[entry.id].saved:
            tx.emit(FilesSaved(entry.id, fetched.report, tuple(fetched.images)))
            if fetched.failures and entry.fate != "aside":
                tx.post(notice("\n".join(fetched.failures)))

    await context.commit(record)


async def read_earlier_messages(context: RunContext) -> None:
    """When the bot is called into an existing thread. People who are not allowed are left out; alerts are not."""
    thread = context.state
    if not thread.earlier_matters or thread.earlier_read or thread.ref.direct:
        return
    try:
        history = await context.chat.history()
    except SteerbotError:
        await context.record(Told(MAIN, _UNREADABLE), EarlierRead())
        return
    earlier = [
        quoting.screened(masked(message, context.mask), context.policy)  # masked before it is cut
        for message in history
        if message.at <= (thread.since or 0) and message.id not in thread.seen
        if context.policy.may_quote(message.author)
    ]
    if not earlier:
        await context.record(EarlierRead())
        return
    files = [file for message in earlier for file in briefing.files_of(message)]
    fetched = await attachments.fetch(context, files[-_EARLIER_FILES:])
    text = f"{briefing.earlier_messages(earlier)}\n{fetched.report}".strip()
    await context.record(Told(MAIN, text, images=tuple(fetched.images)), EarlierRead())
