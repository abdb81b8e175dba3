"""Delivers a thread's outbox in order, each page once: a doubtful one is looked up before it is sent again."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, Refused, Sent
from bot.chat.budget import Urgency
from bot.chat.pages import defang
from bot.chat.postroom import Lane, Postroom
from bot.core import reports
from bot.core.events import PageSent, PromptShown
from bot.core.posts import Emoji, Post, plain
from bot.core.rules.outbox import drop_if_closed, drop_refused
from bot.core.state import Outgoing, Prompt
from bot.core.transaction import Tx
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)
_URGENCY = {"notice": Urgency.NOTICE, "question": Urgency.PROMPT, "approval": Urgency.PROMPT}
_PAGINATE_INLINE = 4_000  # characters


class Courier:
    def __init__(self, thread: StoredThread, room: Postroom, found_late: Callable[[], None]) -> None:
        """`found_late` hears of a prompt that was in the thread, and could be answered, before we knew it."""
        self._thread, self._room, self._found_late = thread, room, found_late
        self._posts, self._prompts = Lane(room, self._deliver_outbox), Lane(room, self._update_prompts)
        self._queued_here: set[str] = set()  # posts that cannot have been sent yet

    def notice(self, queued: set[str]) -> None:
        self._queued_here |= queued
        if self._thread.state.outbox:
            self._posts.kick()
        if any(prompt.outdated for prompt in self._thread.state.prompts.values()):
            self._prompts.kick()

    async def _deliver_outbox(self) -> None:
        while first := await self._thread.persist(lambda tx: next(iter(tx.thread.outbox.items()), None)):
            key, outgoing = first
            try:
                await self._deliver(key, outgoing)
            except Refused as refusal:
                log.error("%s", refusal, extra={"thread_key": self._thread.state.ref.key})
                await self._thread.persist(partial(drop_refused, key=key, reason=str(refusal)))

    async def _deliver(self, key: str, outgoing: Outgoing) -> None:
        thread, post = self._thread, outgoing.post
        doubtful = key not in self._queued_here
        self._queued_here.discard(key)
        pages = await self._pages(post)
        for number in range(min(outgoing.pages_sent, len(pages) - 1), len(pages)):
            page, page_key, last = pages[number], f"{key}-{number}", number == len(pages) - 1
            # Pages go in order, so an earlier one with the same text cannot be mistaken for this one.
            since = max(outgoing.queued_at - CLOCK_SKEW, thread.state.posted_at)
            if doubtful and (sent := await look_up(self._room, thread, page, page_key, since)):
                await self._record(key, sent, last)
                if key in thread.state.prompts:
                    self._found_late()
            elif await thread.persist(partial(drop_if_closed, key=key)):
                return
            else:
                urgency = _URGENCY.get(post.kind, Urgency.ANSWER)
                send = partial(self._send, key, page, page_key, last)
                await self._room.budget.spend("send", thread.state.ref, urgency, send)
            doubtful = False

    async def _pages(self, post: Post) -> list[Post]:
        if sum(len(block.text) for block in post.blocks) < _PAGINATE_INLINE:
            return self._room.pages(post)
        return await asyncio.to_thread(self._room.pages, post)

    async def _send(self, key: str, page: Post, page_key: str, last: bool) -> None:
        ref = self._thread.state.ref
        with self._room.sending(ref.key, page):
            await self._record(key, await self._room.adapter.send(ref, page, page_key), last)

    async def _record(self, key: str, sent: Sent, last: bool) -> None:
        await self._thread.persist(lambda tx: tx.emit(PageSent(key, sent.id, sent.at, last)))

    async def _update_prompts(self) -> None:
        while prompt := await self._thread.persist(
            lambda tx: next((replace(prompt) for prompt in tx.thread.prompts.values() if prompt.outdated), None)
        ):
            with suppress(Refused):
                await self._show(prompt)
            shown = PromptShown(prompt.opened.id, prompt.verdict)
            await self._thread.persist(partial(Tx.emit, event=shown))

    async def _show(self, prompt: Prompt) -> None:
        adapter, spend, ref = self._room.adapter, self._room.budget.spend, self._thread.state.ref
        if prompt.closed:
            page = (await self._pages(prompt.post))[-1]
            page = replace(page, blocks=(*page.blocks, plain(defang(reports.verdict(prompt)))), buttons=())
            await spend("edit", ref, Urgency.PROMPT, partial(adapter.edit, ref, prompt.message_id, page))
        elif prompt.opened.kind == "approval":
            for emoji in (Emoji.APPROVE, Emoji.DENY):
                await spend("react", ref, Urgency.PROMPT, partial(adapter.react, prompt.message_id, emoji))


async def look_up(room: Postroom, thread: StoredThread, post: Post, key: str, since: float) -> Sent | None:
    """Where the platform refuses to say, a repeat is better than a loss."""
    ref = thread.state.ref
    with suppress(Refused):
        find = partial(room.adapter.find, ref, post, key, since)
        return await room.budget.spend("read", ref, _URGENCY.get(post.kind, Urgency.ANSWER), find)
    return None
