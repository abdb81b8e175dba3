"""When a queued post is given up, and what follows."""

from bot.core.events import PostDropped
from bot.core.posts import notice
from bot.core.rules import runs
from bot.core.transaction import Transaction


def drop_refused(tx: Transaction, key: str, reason: str) -> None:
    post = tx.thread.outbox[key].post
    tx.emit(PostDropped(key, reason))
    if post.file:
        tx.post(notice(f"I could not attach {post.file.name}. {reason}"))
    elif tx.thread.run:  # people can no longer follow or control it
        runs.fail(tx, f"I cannot post here. {reason}")
    elif post.kind == "answer":
        tx.post(notice(f"I could not post my answer; `steerbot runs` has it. {reason}"))


def drop_if_closed(tx: Transaction, key: str) -> bool:
    """A prompt that nobody can answer any more must not keep a stop notice waiting."""
    prompt = tx.thread.prompts.get(key)
    if prompt and prompt.closed:
        tx.emit(PostDropped(key, "closed before all of it was sent"))
    return key not in tx.thread.outbox
