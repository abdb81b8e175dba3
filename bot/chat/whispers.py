"""Tells one person something: privately where the platform can, and otherwise in the thread."""

from collections import deque
from collections.abc import Sequence
from functools import partial

from bot.chat.adapter import Refused
from bot.chat.client import ChatClient
from bot.chat.pages import defang
from bot.chat.rate_limits import Urgency
from bot.core.events import Record, Whispered
from bot.core.inputs import Message
from bot.core.posts import notice
from bot.core.transaction import Transaction
from bot.store.thread import StoredThread


class Whispers:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._delivery = client.on_demand(self._deliver_all)
        self._waiting: deque[Whispered] = deque()

    def hear(self, records: Sequence[Record]) -> None:
        self._waiting += (record.event for record in records if isinstance(record.event, Whispered))
        if self._waiting:
            self._delivery.request()

    async def _deliver_all(self) -> None:
        while self._waiting:
            await self._deliver(self._waiting[0])
            self._waiting.popleft()

    async def _deliver(self, whisper: Whispered) -> None:
        ref = self._thread.ref
        about = Message(ref, whisper.about, whisper.to, "", self._thread.clock.now(), has_earlier=True)
        text = defang(whisper.text)
        try:
            await self._client.call("whisper", ref, Urgency.PROMPT, partial(self._client.adapter.whisper, about, text))
        except Refused:
            await self._thread.commit(partial(Transaction.post, post=notice(text, mentions=(whisper.to.id,))))
