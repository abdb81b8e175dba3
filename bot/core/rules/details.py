"""Asking for a run's Details. Requests that come while its page is being made share that page."""

from bot.core.events import DetailsPosted, DetailsRequested
from bot.core.inputs import Person
from bot.core.posts import Post
from bot.core.transaction import Transaction


def request(tx: Transaction, by: Person, run: str = "") -> str:
    """Of that run, or else of the latest. Returns why there is none."""
    latest = tx.thread.run or tx.thread.last_run
    if latest is None:
        return "This thread has no run to show."
    run = run or latest.id
    if run not in tx.thread.details_wanted:
        tx.emit(DetailsRequested(run, by))
    return ""


def deliver(tx: Transaction, run: str, post: Post) -> None:
    tx.post(post)
    tx.emit(DetailsPosted(run))
