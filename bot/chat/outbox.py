"""Delivers a thread's outbox in order, each page once: a doubtful one is looked up before it is sent again."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, Refused, Sent
from bot.chat.client import ChatClient, urgency_of
from bot.chat.pages import defang
from bot.chat.rate_limits import Urgency
from bot.core import reports
from bot.core.events import PageSent, PostQueued, PromptShown, Record
from bot.core.posts import Emoji, Post, plain
from bot.core.rules.outbox import drop_if_closed, drop_refused
from bot.core.state import Outgoing, Prompt
from bot.core.transaction import Transaction
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)
_PAGINATE_INLINE = 4_000  # characters


class Outbox:
    def __init__(self, thread: StoredThread, client: ChatClient, found_late: Callable[[], None]) -> None:
        """`found_late` hears of a prompt that was in the thread, and could be answered, before we knew it."""
        self._thread = thread
        self._client = client
        self._found_late = found_late
        self._delivery = client.on_demand(self._deliver_all)
        self._prompt_updates = client.on_demand(self._update_prompts)
        self._never_sent: set[str] = set()  # posts that this process queued, and has not yet tried

    def hear(self, records: Sequence[Record]) -> None:
        self._never_sent |= {record.event.key for record in records if isinstance(record.event, PostQueued)}
        if self._thread.state.outbox:
            self._delivery.request()
        if any(prompt.outdated for prompt in self._thread.state.prompts.values()):
            self._prompt_updates.request()

    async def _deliver_all(self) -> None:
        while first := await self._thread.commit(_first_post):
            key, outgoing = first
            try:
                await self._deliver(key, outgoing)
            except Refused as refusal:
                log.error("%s", refusal, extra={"thread_key": self._thread.ref.key})
                await self._thread.commit(partial(drop_refused, key=key, reason=str(refusal)))

    async def _deliver(self, key: str, outgoing: Outgoing) -> None:
        thread = self._thread
        is_doubtful = key not in self._never_sent
        self._never_sent.discard(key)
        pages = await self._pages(outgoing.post)
        for number in range(min(outgoing.pages_sent, len(pages) - 1), len(pages)):
            page = pages[number]
            page_key = f"{key}-{number}"
            is_last = number == len(pages) - 1
            # Pages go in order, so an earlier one with the same text cannot be mistaken for this one.
            since = max(outgoing.queued_at - CLOCK_SKEW, thread.state.posted_at)
            found = await self._client.look_up(thread.ref, page, page_key, since) if is_doubtful else None
            if found:
                await self._record(key, found, is_last)
                if key in thread.state.prompts:
                    self._found_late()
            elif await thread.commit(partial(drop_if_closed, key=key)):
                return
            else:
                send = partial(self._send, key, page, page_key, is_last)
                await self._client.call("send", thread.ref, urgency_of(page), send)
            is_doubtful = False

    async def _pages(self, post: Post) -> list[Post]:
        if sum(len(block.text) for block in post.blocks) < _PAGINATE_INLINE:
            return self._client.pages(post)
        return await asyncio.to_thread(self._client.pages, post)

    async def _send(self, key: str, page: Post, page_key: str, is_last: bool) -> None:
        with self._client.sending(self._thread.ref, page.kind):
            sent = await self._client.adapter.send(self._thread.ref, page, page_key)
            await self._record(key, sent, is_last)

    async def _record(self, key: str, sent: Sent, is_last: bool) -> None:
        await self._thread.record(PageSent(key, sent.id, sent.at, is_last))

    async def _update_prompts(self) -> None:
        while prompt := await self._thread.commit(_first_outdated_prompt):
            with suppress(Refused):
                await self._show(prompt)
            await self._thread.record(PromptShown(prompt.id, prompt.verdict))

    async def _show(self, prompt: Prompt) -> None:
        client = self._client
        ref = self._thread.ref
        if prompt.closed:
            page = (await self._pages(prompt.post))[-1]
            page = replace(page, blocks=(*page.blocks, plain(defang(reports.verdict(prompt)))), buttons=())
            await client.call("edit", ref, Urgency.PROMPT, partial(client.adapter.edit, ref, prompt.message_id, page))
        elif prompt.opened.kind == "approval":
            for emoji in (Emoji.APPROVE, Emoji.DENY):
                await client.call("react", ref, Urgency.PROMPT, partial(client.adapter.react, prompt.message_id, emoji))


def _first_post(tx: Transaction) -> tuple[str, Outgoing] | None:
    return next(iter(tx.thread.outbox.items()), None)


def _first_outdated_prompt(tx: Transaction) -> Prompt | None:
    """A copy, since its verdict can change while it is being shown."""
    return next((replace(prompt) for prompt in tx.thread.prompts.values() if prompt.outdated), None)
