"""The bot's reactions, which tell people what became of their messages. They are not stored."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress

from bot.chat.adapter import Refused
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.core.events import MessageMoved, MessageReceived, Record, Told
from bot.core.posts import Emoji
from bot.core.state import Entry
from bot.store.thread import StoredThread

_PATIENCE_SECONDS = 120  # a later one tells nobody anything, and a backlog of them would grow without bound
_DELAY_SECONDS = 0.05  # lets a steer's model request go first, and a 🧭 overtake its 👀


class Receipts:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._reacting = client.on_demand(self._add_all)
        self._owed: dict[str, Emoji] = {}  # by message

    def resume(self) -> None:
        for entry in self._thread.state.inbox.values():
            if not entry.read_by:
                self._owe_for(entry)

    def hear(self, records: Sequence[Record]) -> None:
        inbox = self._thread.state.inbox
        for record in records:
            match record.event:
                case MessageReceived(fate="thanks", source=source):
                    self._owe(source, Emoji.THUMBS_UP)
                case MessageReceived(fate="answer", source=source):
                    self._owe(source, Emoji.STORED)
                case MessageReceived(fate="aside", source=source) if record.run:
                    self._owe(source, Emoji.OVERHEARD)
                case MessageReceived(id=id) | MessageMoved(id=id) if id in inbox:
                    self._owe_for(inbox[id])
                case Told(ids=ids):
                    for entry in filter(None, map(inbox.get, ids)):
                        if len(entry.read_by) == 1:  # and not again for each worker
                            self._owe_for(entry)

    def _owe_for(self, entry: Entry) -> None:
        if entry.fate == "aside":
            return
        if entry.read_by:
            self._owe(entry.source, Emoji.READ)
        else:
            self._owe(entry.source, Emoji.QUEUED if entry.fate == "followup" else Emoji.STORED)

    def _owe(self, message_id: str, emoji: Emoji) -> None:
        if message_id:  # a slash command or a program's request has no message
            self._owed[message_id] = emoji
            self._reacting.request()

    async def _add_all(self) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        while self._owed:
            # Whoever steers, or thinks that they do, is watching for the receipt; a task's is only a courtesy.
            is_awaited = self._thread.state.entries("steer", "followup") or Emoji.OVERHEARD in self._owed.values()
            urgency = Urgency.ANSWER if is_awaited else Urgency.PROGRESS
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    await self._client.call("react", self._thread.ref, urgency, self._add_first)
            except TimeoutError:
                self._owed.clear()

    async def _add_first(self) -> None:
        message_id, emoji = next(iter(self._owed.items()))
        with suppress(Refused):  # the message may be gone
            await self._client.adapter.react(message_id, emoji)
        if self._owed[message_id] == emoji:
            del self._owed[message_id]
