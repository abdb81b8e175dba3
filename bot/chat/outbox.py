"""Delivers a thread's outbox in order, each page once: a doubtful one is looked up before it is sent again."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, RateLimited, Refused, Sent, ShutOut
from bot.chat.client import ChatClient
from bot.chat.forms import Forms, Rewrite
from bot.chat.rate_limits import Urgency
from bot.core.errors import StoreError
from bot.core.events import PageSent, PostQueued, Record
from bot.core.posts import Post
from bot.core.rules import outbox as rules
from bot.core.state import Outgoing, Thread
from bot.core.transaction import Transaction
from bot.store.journal import Journal
from bot.store.thread import Interrupted, StoredThread

log = logging.getLogger(__name__)
_MERGED_SHARE = 0.7  # of a message's size; escapes take the rest


@dataclass(frozen=True, slots=True)
class _Head:
    """The first post in the outbox, as it stood."""

    key: str
    outgoing: Outgoing
    pages: Sequence[Post]

    @property
    def unsent(self) -> Sequence[Post]:
        return self.pages[self._number :]

    @property
    def page_key(self) -> str:
        rewrites = f"r{self.outgoing.rewrites}" if self.outgoing.rewrites else ""
        return f"{self.key}{rewrites}-{self._number}"

    @property
    def _number(self) -> int:
        """A secret that is newer than the post can make it shorter."""
        return min(self.outgoing.pages_sent, len(self.pages) - 1)


class Outbox:
    def __init__(
        self, thread: StoredThread, client: ChatClient, journal: Journal, *, found_late: Callable[[], None]
    ) -> None:
        """`found_late` hears of a prompt that was in the thread, and could be answered, before we knew it."""
        self._thread = thread
        self._client = client
        self._forms = Forms(client, partial(journal.save_upload, thread.ref), thread.mask)
        self._journal = journal
        self._found_late = found_late
        self._delivery = client.on_demand(self._deliver_all)
        self._untried: set[str] = set()  # posts of which nothing has left any process
        self._sure: set[str] = set()  # posts that were tried, and have no page in doubt
        self._paged: tuple[Post, list[Post]] | None = None  # the last post that was cut into pages

    def hear(self, records: Sequence[Record]) -> None:
        self._untried |= {record.event.key for record in records if isinstance(record.event, PostQueued)}
        if self._thread.state.outbox and self._thread.state.is_placed:
            self._delivery.request()

    async def _deliver_all(self) -> None:
        while head := await self._head():
            if not head.pages:
                await self._thread.commit(partial(rules.drop, key=head.key, reason="it has nothing to show"))
            elif head.key not in self._untried | self._sure:
                await self._look_up(head)
            elif rewrite := await self._shorter(head):
                await self._rewrite(head, rewrite)
            else:
                with suppress(Interrupted):
                    await self._send_in_turn(head)
        self._paged = None

    async def _head(self, *, merging: bool = False) -> _Head | None:
        first = await self._thread.commit(partial(self._first, merging=merging))
        if first is None:
            return None
        key, outgoing = first
        if self._paged is None or self._paged[0] is not outgoing.post:
            self._paged = outgoing.post, await self._client.pages_of(outgoing.post)
        return _Head(key, outgoing, self._paged[1])

    def _first(self, tx: Transaction, *, merging: bool) -> tuple[str, Outgoing] | None:
        outbox = tx.thread.outbox
        # Posts go in order, so none has been tried that is still behind another.
        behind = list(outbox.items())[1:]
        self._untried |= {key for key, outgoing in behind if outgoing.doubtful_since is None}
        self._untried &= outbox.keys()
        self._sure &= outbox.keys()
        for key in [key for key in outbox if key in self._untried or key in self._sure]:
            rules.drop_if_closed(tx, key)
        limits = self._client.limits
        if merging and "send" in limits.rates:
            rules.merge(tx, self._untried, max_chars=int(_MERGED_SHARE * limits.max_size), max_files=limits.max_files)
        return next(((key, replace(outgoing)) for key, outgoing in outbox.items()), None)

    async def _look_up(self, head: _Head) -> None:
        thread = self._thread
        outgoing = head.outgoing
        # Pages go in order, so an earlier one with the same text cannot be mistaken for this one.
        last_page_at = thread.state.posted_at if outgoing.doubtful_since is None else outgoing.doubtful_since
        since = max(outgoing.queued_at - CLOCK_SKEW, last_page_at)
        if found := await self._client.look_up(thread.ref, head.unsent[0], head.page_key, since):
            await self._record(head, found)
            if head.key in thread.state.prompts:
                self._found_late()
        self._sure.add(head.key)

    async def _shorter(self, head: _Head) -> Rewrite | None:
        with suppress(StoreError):  # with no room for a file, it goes as pages
            return await self._forms.shorter(head.outgoing, head.pages)
        return None

    async def _rewrite(self, head: _Head, rewrite: Rewrite) -> None:
        await self._thread.commit(partial(rules.rewrite, key=head.key, post=rewrite.post, form=rewrite.form))

    async def _send_in_turn(self, head: _Head) -> None:
        """Raises `Interrupted` if it should wait for another turn than the one that it asked for."""
        thread = self._thread
        urgency = _urgency_of(thread.state)

        def is_outdated() -> bool:
            prompt = thread.state.prompts.get(head.key)
            is_closed = prompt is not None and prompt.closed is not None
            return is_closed or head.key not in thread.state.outbox or _urgency_of(thread.state) is not urgency

        send = partial(self._send, head.key)
        await self._client.call("send", thread.ref, urgency, send, partial(thread.cancel_when, is_outdated))

    async def _send(self, key: str) -> None:
        head = await self._head(merging=True)  # more has joined the queue during the wait
        if head is None or head.key != key:
            return
        page = await self._with_local_files(head.unsent[0])
        known_as = self._untried if key in self._untried else self._sure
        self._untried.discard(key)
        self._sure.discard(key)
        try:
            with self._client.sending(self._thread.ref, page.kind):
                await self._record(head, await self._client.adapter.send(self._thread.ref, page, head.page_key))
        except RateLimited:
            known_as.add(key)
            raise
        except Refused as refusal:
            await self._fall_back(head, refusal)
        self._sure.add(key)

    async def _with_local_files(self, page: Post) -> Post:
        if page.file is None:
            return page
        first, *more = [await self._journal.local_copy(self._thread.ref, file) for file in page.files]
        return replace(page, file=first, more_files=tuple(more))

    async def _record(self, head: _Head, sent: Sent) -> None:
        await self._thread.record(PageSent(head.key, sent.id, sent.at, last=len(head.unsent) == 1))

    async def _fall_back(self, head: _Head, refusal: Refused) -> None:
        rewrite = None
        if not isinstance(refusal, ShutOut):
            with suppress(StoreError):
                rewrite = await self._forms.plainer(head.outgoing, head.unsent)
        log.log(
            logging.WARNING if rewrite else logging.ERROR, "%s", refusal, extra={"thread_key": self._thread.ref.key}
        )
        if rewrite:
            await self._rewrite(head, rewrite)
        else:
            await self._thread.commit(partial(rules.drop_refused, key=head.key, reason=str(refusal)))


def _urgency_of(thread: Thread) -> Urgency:
    """Posts keep their order, so the first is as urgent as any that waits behind it."""
    posts = [outgoing.post for outgoing in thread.outbox.values()]
    if any(post.is_prompt or post.urgent for post in posts):
        return Urgency.PROMPT
    unbegun = [outgoing.post for outgoing in thread.outbox.values() if not outgoing.pages_sent]
    if any(post.kind == "answer" or post.buttons for post in unbegun):
        return Urgency.ANSWER
    return Urgency.BULK
