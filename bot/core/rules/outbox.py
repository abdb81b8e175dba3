"""What becomes of queued posts before they are sent: they are merged, rewritten or given up."""

from collections.abc import Collection
from dataclasses import replace
from itertools import takewhile

from bot.core.events import Form, PostDropped, PostRewritten
from bot.core.inputs import MAX_FILE_BYTES
from bot.core.posts import Post, Upload, notice
from bot.core.rules import prompts, runs
from bot.core.state import Outgoing
from bot.core.text import brief
from bot.core.transaction import Transaction


def merge(tx: Transaction, untried: Collection[str], *, max_chars: int, max_files: int) -> None:
    """Makes one post of the notices, or of the files, at the head of the outbox."""
    waiting = takewhile(lambda item: item[0] in untried and _can_be_merged(item[1]), tx.thread.outbox.items())
    first_key, first = next(waiting, ("", None))
    if first is None:
        return
    merged = first.post
    keys = []
    for key, outgoing in waiting:
        larger = _joined(merged, outgoing.post)
        if larger is None or len(larger.text) > max_chars or len(larger.files) > max_files:
            break
        if sum(file.size for file in larger.files) > MAX_FILE_BYTES:  # a request's size is limited too
            break
        merged = larger
        keys.append(key)
    if keys:
        tx.emit(PostRewritten(first_key, merged, ids=tuple(keys)))


def _can_be_merged(outgoing: Outgoing) -> bool:
    return outgoing.post.kind == "notice" and outgoing.form == "as written" and not outgoing.pages_sent


def _joined(first: Post, second: Post) -> Post | None:
    if first.file and second.file:
        return replace(first, more_files=(*first.more_files, *second.files))
    if first.file or second.file or first.buttons:  # buttons belong to the words just above them
        return None
    return Post(
        "notice",
        blocks=tuple(dict.fromkeys(first.blocks + second.blocks)),
        buttons=second.buttons,
        mentions=tuple(dict.fromkeys(first.mentions + second.mentions)),
        urgent=first.urgent or second.urgent,
    )


def rewrite(tx: Transaction, key: str, post: Post, form: Form) -> None:
    if key in tx.thread.outbox:  # or a stop has withheld it meanwhile
        tx.emit(PostRewritten(key, post, form))


def drop_refused(tx: Transaction, key: str, reason: str) -> None:
    """For a post that has no plainer form left."""
    if key not in tx.thread.outbox:
        return
    outgoing = tx.thread.outbox[key]
    tx.emit(PostDropped(key, reason))
    prompt = tx.thread.run.prompt if tx.thread.run else None
    diff = prompt.opened.diff if prompt else None
    if outgoing.post.more_files:  # one of them may be why
        for file in outgoing.post.files:
            if file == diff:  # it must come before its approval, and both are posted anew
                prompts.ask_again(tx, "its diff was not posted")
            else:
                _post_alone(tx, file)
    elif diff in outgoing.post.files:
        prompts.deny_unseen(tx)
        tx.post(notice(f"I could not attach the diff that an approval needs, so that action will not run. {reason}"))
    elif outgoing.original.file:
        names = ", ".join(brief(file.name) for file in outgoing.post.files)
        tx.post(notice(f"I could not attach {names}. {reason}"))
    elif tx.thread.run:
        lose_sight(tx, reason)
    elif outgoing.post.kind == "answer":
        tx.post(notice(f"I could not post my answer; `steerbot runs` has it. {reason}"))


def _post_alone(tx: Transaction, file: Upload) -> None:
    key, post = tx.next_post_key, Post("notice", file=file)
    tx.post(post)
    tx.emit(PostRewritten(key, post, "file"))  # so that it is not merged again


def lose_sight(tx: Transaction, reason: str) -> None:
    """No run works where people can neither follow nor stop it."""
    run = tx.thread.run
    if run is None or run.stop:
        return
    runs.fail(tx, f"I cannot post here. {reason}")
    if source := next((entry.source for entry in tx.thread.entries("task")), ""):
        text = f"I cannot post in that thread, so I ended your run. {reason}"
        tx.whisper_once(run.requester, text, about=source, topic=run.id)


def drop_if_closed(tx: Transaction, key: str) -> None:
    """A prompt that nobody can answer any more must not keep a stop notice waiting."""
    prompt = tx.thread.prompts.get(key)
    if prompt and prompt.closed:
        drop(tx, key, "closed before all of it was sent")


def drop(tx: Transaction, key: str, reason: str) -> None:
    if key in tx.thread.outbox:
        tx.emit(PostDropped(key, reason))
