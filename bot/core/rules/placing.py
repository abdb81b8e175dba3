"""A trigger's thread exists in the journal first, and gets its place in the channel when it has something to show."""

from bot.core.events import PlaceRefused, PostDropped, ThreadPlaced
from bot.core.rules import outbox
from bot.core.transaction import Transaction


def place(tx: Transaction, id: str) -> None:
    if not tx.thread.is_placed:
        tx.emit(ThreadPlaced(id))


def refuse(tx: Transaction, reason: str) -> None:
    outbox.lose_sight(tx, reason)
    for key in list(tx.thread.outbox):
        tx.emit(PostDropped(key, reason))
    tx.emit(PlaceRefused(reason))
