"""Posts the message that a trigger's thread hangs from, once: a doubtful one is looked up before it is sent again."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from functools import partial

from bot.chat.adapter import CLOCK_SKEW, RateLimited, Refused
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.core.events import PlaceRequested, Record
from bot.core.inputs import ThreadRef
from bot.core.rules import placing
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)


class Opener:
    def __init__(self, thread: StoredThread, client: ChatClient, *, found_late: Callable[[], None]) -> None:
        """`found_late` hears that people could reply in the thread before we knew of it."""
        self._thread = thread
        self._client = client
        self._found_late = found_late
        self._opening = client.on_demand(self._open)
        self._is_unsent = False

    def hear(self, records: Sequence[Record]) -> None:
        self._is_unsent |= any(isinstance(record.event, PlaceRequested) for record in records)
        if self._thread.state.needs_place:
            self._opening.request()

    async def _open(self) -> None:
        thread = self._thread
        if not await thread.commit(lambda tx: tx.thread.needs_place):
            return
        if not self._is_unsent and await find_place(thread, self._client):
            self._found_late()
            return
        self._is_unsent = True
        try:
            await self._client.call("send", thread.ref.nearest, Urgency.ANSWER, self._send)
        except Refused as refusal:
            log.error("A trigger cannot post in its channel. %s", refusal, extra={"thread_key": thread.ref.key})
            self._is_unsent = True
            await thread.commit(partial(placing.refuse, reason=str(refusal)))

    async def _send(self) -> None:
        thread = self._thread
        if thread.state.opening is None:
            return
        post = self._client.pages(thread.state.opening.post)[0]
        self._is_unsent = False
        try:
            opened = await self._client.adapter.open_thread(thread.ref.channel, post, _key_of(thread.ref))
        except RateLimited:
            self._is_unsent = True
            raise
        await thread.commit(partial(placing.place, id=opened.id), durable=True)


async def find_place(thread: StoredThread, client: ChatClient) -> bool:
    """Whether the thread is in its channel, be it only by a post that was never recorded."""
    opening = thread.state.opening
    if opening and thread.state.needs_place:
        ref = thread.ref
        post = client.pages(opening.post)[0]
        if sent := await client.look_up(ref.nearest, post, _key_of(ref), opening.requested_at - CLOCK_SKEW):
            await thread.commit(partial(placing.place, id=client.adapter.thread_under(sent.id)), durable=True)
    return thread.state.is_placed


def _key_of(ref: ThreadRef) -> str:
    return hashlib.blake2s(ref.key.encode(), digest_size=10).hexdigest()
