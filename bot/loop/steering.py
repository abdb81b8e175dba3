"""`STEERING.md`: its items, a save as a steer, and removing an item without losing what a person saves meanwhile."""

import asyncio
import codecs
import fcntl
import os
import re
import signal
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from bot.core.errors import SteerbotError
from bot.core.events import MessageReceived, Noted
from bot.core.inputs import Person
from bot.core.rules import prompts
from bot.core.transaction import Tx
from bot.engine.session import Session
from bot.loop import project
from bot.loop.project import STEERING
from bot.workspace.folder import Folder

AUTHOR = Person(STEERING, "STEERING.md")
SEEN = "steering items seen"
_POLL_SECONDS = 0.05
_LEASE_SECONDS = 2
_TICKED = re.compile(r"\s*([-*+]|\d+[.)])\s+\[[xX]\]")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")  # as Markdown counts them


def _spans(lines: list[str]) -> list[slice]:
    """A section under `##` is one item. Outside sections, so is each list item, and each paragraph with its block."""
    from markdown_it import MarkdownIt

    spans: list[slice] = []
    section, introduced = "", False  # the tag of the section's heading; whether a paragraph ended on a colon
    for token in MarkdownIt().parse("".join(lines)):
        is_list_item = token.type == "list_item_open" and token.level == 1
        if not token.map or not (is_list_item or token.level == 0) or token.type.endswith("_list_open"):
            continue
        start, end = token.map
        text = "".join(lines[start:end]).strip()
        if token.type == "heading_open" and (not section or token.tag <= section):
            section, introduced = ("" if token.tag == "h1" else token.tag), False
            spans += [slice(start, end)] if section else []
        elif token.type == "hr" or (text.startswith("<!--") and text.endswith("-->")):
            continue
        elif section or (introduced and is_list_item) or (spans and token.type in ("fence", "code_block")):
            spans[-1] = slice(spans[-1].start, end)
        else:
            spans.append(slice(start, end))
            introduced = token.type == "paragraph_open" and text.endswith(":")
    return [span for span in spans if not _TICKED.match(lines[span.start])]


def _item(lines: list[str], span: slice) -> str:
    return "\n".join(line.rstrip() for line in lines[span]).strip()


def items_in(text: str) -> list[str]:
    lines = _LINE.findall(text)
    return [_item(lines, span) for span in _spans(lines)]


def _text(folder: Folder) -> str:
    return project.read_text(folder, STEERING) if project.exists(folder, STEERING) else ""


def read_items(folder: Folder) -> list[str]:
    return items_in(_text(folder))


def remove(folder: Folder, item: str, copies: int) -> None:
    """Removes the first of an item's `copies`, so repeating it does no harm.

    The file is changed where it lies, never replaced. An editor that saves by renaming therefore always wins, and one
    that writes into the file waits for the lease.
    """
    while read_items(folder).count(item) >= copies:
        with folder.locate(STEERING) as (parent, name, _):
            descriptor = os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=parent)
            with os.fdopen(descriptor, "r+b", buffering=0) as file:
                _lease(descriptor)
                old = file.read()
                lines = _LINE.findall(project.decode(old, STEERING))
                if len(found := [span for span in _spans(lines) if _item(lines, span) == item]) >= copies:
                    del lines[found[0]]
                    mark = codecs.BOM_UTF8 if old.startswith(codecs.BOM_UTF8) else b""
                    new = mark + "".join(lines).encode()
                    os.pwrite(descriptor, new.ljust(len(old), b"\n"), 0)  # whole, even if the next line never runs
                    file.truncate(len(new))


def _lease(descriptor: int) -> None:
    """Waits until nobody else has the file open; from then until it is closed, the kernel holds back their `open`."""
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end this process
        deadline = time.monotonic() + _LEASE_SECONDS
        with suppress(OSError):  # not every file system has leases
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    return
                time.sleep(0.01)


@asynccontextmanager
async def watching(session: Session, folder: Folder) -> AsyncIterator[None]:
    async def watch() -> None:
        latest = dealt_with = None
        while True:
            with suppress(SteerbotError):  # it is reported when the next item is due
                earlier, latest = latest, await asyncio.to_thread(_text, folder)
                # It is read twice, since a save may begin by emptying the file.
                if earlier == latest and latest != dealt_with:
                    items = [session.engine.clean(item) for item in await asyncio.to_thread(items_in, latest)]
                    await session.commit(partial(_steer, items=items))
                    dealt_with = latest
            await asyncio.sleep(_POLL_SECONDS)

    watcher = asyncio.create_task(watch())
    try:
        yield
    finally:
        watcher.cancel()
        await asyncio.wait([watcher])


def _steer(tx: Tx, items: list[str]) -> None:
    """A save is never held back by the cap: as a follow-up it would be done twice, since it stays in the file."""
    seen, current = tx.thread.notes.get(SEEN, []), tx.run.start.arguments["item"]
    known, parts = set(seen), []
    if added := [item for item in items if item not in known]:
        when = "Heed it now; each item is given to you in its turn" if current else "Do it before the rest of the task"
        parts += [f"This was just saved in {STEERING}. {when}.", *added]
    if current in known and current not in items:
        parts.append(f"The item that you were given is no longer in {STEERING} as it was. Drop that version of it.")
    if items != seen:
        tx.emit(Noted(SEEN, items))
    if parts and not tx.run.stop:
        id = tx.unique_id("save", len(tx.thread.seen))
        tx.emit(MessageReceived(id, AUTHOR, "\n\n".join(parts), tx.now, "steer"))
        prompts.withdraw(tx, "STEERING.md was saved")
