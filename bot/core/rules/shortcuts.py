"""A message that someone hands to the bot from its menu becomes a task in that message's thread."""

from dataclasses import replace

from bot.core import reports
from bot.core.events import ThreadOpened
from bot.core.inputs import Message, Shortcut
from bot.core.policy import Policy
from bot.core.rules import hearing, inbox, quoting
from bot.core.text import brief
from bot.core.transaction import Transaction

_TASK = "Take on the quoted message: do what it asks, or look into what it reports."


def objection(shortcut: Shortcut, policy: Policy) -> str:
    if not policy.allows(shortcut.author):
        return reports.not_allowed(shortcut.author, policy)
    if shortcut.target is None:
        return reports.NOT_PRESENT
    if not policy.may_quote(shortcut.target.author):
        name = brief(shortcut.target.author.name, 30)
        return f"{name} is not allowed to use this bot, so I do not read their words. Mention me with your own."
    return ""


def take(tx: Transaction, shortcut: Shortcut, target: Message) -> str:
    """Returns the reply for the person who used it."""
    if shortcut.id not in tx.thread.seen:
        if tx.thread.since is None:
            tx.emit(ThreadOpened(target.thread, shortcut.at, target.has_earlier))
        request = Message(
            thread=target.thread,
            id=shortcut.id,
            author=shortcut.author,
            text=_TASK,
            at=shortcut.at,
            names_bot=True,
            quotes=target.as_quotes(),
        )
        request = quoting.screened(request, tx.policy)
        # It is a task of its own, so it does not turn a run that is already there.
        inbox.put_to_work(tx, replace(hearing.received(request), source=""), "queue")
        quoting.name_unreadable(tx, request)
    entry = tx.thread.inbox.get(shortcut.id)
    if entry and entry.fate == "followup":
        return "That thread has a run, so this waits as a follow-up."
    return "Taken. Follow it in that message's thread."
