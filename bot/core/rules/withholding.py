"""A stopped thread goes quiet: the pages and files that it had yet to send wait until someone asks for them."""

from dataclasses import replace

from bot.core import reports
from bot.core.buttons import action
from bot.core.events import PostsReleased, PostsWithheld
from bot.core.posts import Button, Post, notice
from bot.core.text import brief
from bot.core.transaction import Transaction

_ONE_MESSAGE = 1_500  # characters; so short an answer is no longer than the notice that it was withheld


def withhold(tx: Transaction, stopped_at: float) -> bool:
    """Whether there was anything. A stop is only for work that was requested before it was sent."""
    thread = tx.thread
    latest = thread.run or thread.last_run
    bulky = {key: outgoing.post for key, outgoing in thread.outbox.items() if _is_bulky(outgoing.post)}
    if not bulky or latest is None or latest.start.requested_at > stopped_at:
        return False
    tx.emit(PostsWithheld(tuple(bulky)))
    names = [name for post in bulky.values() for name in _names(post)]
    text = f"I held back what I had not yet sent of these. Press Send the rest to have it.\n{reports.listed(names)}"
    tx.post(replace(notice(text, Button("Send the rest", action("send", "", thread.ref))), urgent=True))
    return True


def release(tx: Transaction) -> bool:
    """Whether there was anything."""
    if not tx.thread.withheld:
        return False
    tx.emit(PostsReleased())
    return True


def _is_bulky(post: Post) -> bool:
    if post.is_prompt:
        return False
    return post.file is not None or (post.kind == "answer" and len(post.text) > _ONE_MESSAGE)


def _names(post: Post) -> list[str]:
    return ["my answer"] if post.kind == "answer" else [brief(file.name) for file in post.files]
