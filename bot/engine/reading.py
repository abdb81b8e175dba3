"""Brings people's messages, their files and the thread's earlier talk into a context."""

import asyncio
import base64
from collections.abc import Sequence
from contextlib import suppress
from functools import partial

from bot.chat.budget import Urgency
from bot.core import briefing
from bot.core.errors import SteerbotError
from bot.core.events import FilesSaved, Noted, Told
from bot.core.inputs import MAX_FILE_BYTES, Attachment
from bot.core.posts import notice
from bot.core.state import MAIN, Entry, Thread
from bot.core.text import brief
from bot.core.transaction import Tx
from bot.engine.session import Session

_IMAGE_TYPES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_MAX_IMAGE_BYTES = 3_750_000  # 5 MB in base64, the least that providers take
_FETCH_SECONDS = 60
_EARLIER_FILES = 5
_EARLIER_READ = "earlier messages read"


async def read_inbox(session: Session, context: str) -> None:
    """Everything unread becomes one user message, after all tool results."""
    while _unread(session.state, context):
        for entry in _unread(session.state, context):
            if entry.files and not entry.saved:
                await _save_files(session, entry)
        if await session.commit(partial(_read, context=context)):
            return


def _unread(thread: Thread, context: str) -> list[Entry]:
    asides = [entry for entry in thread.entries("aside") if not entry.read_by] if context == MAIN else []
    return sorted(asides + thread.unread(context), key=lambda entry: entry.at)


def _read(tx: Tx, context: str) -> bool:
    entries = _unread(tx.thread, context)
    if any(entry.files and not entry.saved for entry in entries):
        return False
    if entries and not tx.run.stop:
        has_work = context == MAIN or tx.thread.contexts[context].steps > 0
        tx.emit(Told(context, briefing.messages(entries, interrupting=has_work), tuple(entry.id for entry in entries)))
    return True


async def _save_files(session: Session, entry: Entry) -> None:
    report, images, failures = await _fetch(session, entry.files)

    def record(tx: Tx) -> None:
        if entry.id in tx.thread.inbox and not tx.thread.inbox[entry.id].saved:
            tx.emit(FilesSaved(entry.id, report, images))
            if failures and entry.fate != "aside":
                tx.post(notice(failures))

    await session.commit(record)


async def _fetch(session: Session, files: Sequence[Attachment]) -> tuple[str, tuple[str, ...], str]:
    """Saves them to the workspace. Returns what to tell the model, the images to show it, and what went wrong."""
    lines, images, failures = [], [], []
    for file in files:
        try:
            async with session.unless():
                data = await _download(session, file)
                lines.append(f"[Attached: {await session.workspace.save(file.name, data)}]")
        except SteerbotError as error:
            failures.append(f"I could not take {brief(file.name)}. {error}")
            lines.append(f"[{failures[-1]}]")
            continue
        if file.media_type in _IMAGE_TYPES and len(data) <= _MAX_IMAGE_BYTES:
            images.append(f"data:{file.media_type};base64,{base64.b64encode(data).decode()}")
    return "\n".join(lines), tuple(images), "\n".join(failures)


async def _download(session: Session, file: Attachment) -> bytes:
    if file.size > MAX_FILE_BYTES:
        raise SteerbotError(f"The limit is {MAX_FILE_BYTES // 2**20} MB.")
    with suppress(TimeoutError):
        async with asyncio.timeout(_FETCH_SECONDS):
            await session.link.room.online.wait()
            download = partial(session.link.adapter.download, file)
            return await session.link.catch_up.read("download", session.state.ref, Urgency.ANSWER, download)
    raise SteerbotError("The download took too long. Attach it again.")


async def read_earlier_messages(session: Session) -> None:
    """When the bot is called into an existing thread. People who are not allowed are left out; alerts are not."""
    state, link = session.state, session.link
    if not state.has_earlier or state.ref.direct or _EARLIER_READ in state.notes:
        return
    try:
        async with asyncio.timeout(_FETCH_SECONDS):
            await link.room.online.wait()
            history = partial(link.adapter.history, state.ref, 0)
            messages = await link.catch_up.read("read", state.ref, Urgency.ANSWER, history)
    except (SteerbotError, TimeoutError):
        told = [Told(MAIN, "[This thread has earlier messages, which could not be read. Ask for what you need.]")]
    else:
        before = (each for each in messages if each.at <= (state.since or 0) and each.id not in state.seen)
        earlier = [each for each in before if link.policy.may_quote(each.author)]
        report, images, _ = await _fetch(session, [file for each in earlier for file in each.files][-_EARLIER_FILES:])
        text = session.engine.clean(f"{briefing.earlier_messages(earlier)}\n{report}".strip())
        told = [Told(MAIN, text, images=images)] if earlier else []
    await session.record(*told, Noted(_EARLIER_READ, True))
