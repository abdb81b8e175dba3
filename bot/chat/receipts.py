"""The bot's reactions, which tell people what became of their messages. They are not stored."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from bot.chat.adapter import Refused
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency, Waiting
from bot.core.events import MessageMoved, MessageReceived, Record, Told
from bot.core.inputs import Message, Person
from bot.core.posts import Emoji
from bot.core.state import Entry
from bot.store.thread import Interrupted, StoredThread

_PATIENCE_SECONDS = 120  # a later one tells nobody anything, and a backlog of them would grow without bound
_WHISPER_AFTER_SECONDS = 0.7
_DELAY_SECONDS = 0.05  # lets a steer's model request go first, and a 🧭 overtake its 👀
_AWAITED_A_MINUTE = 8  # whoever writes more than this is pasting, and must not use up other threads' receipts
_IN_WORDS = {
    Emoji.STORED: "I have your message.",
    Emoji.READ: "The agent has your message.",
    Emoji.QUEUED: "Your message waits as a follow-up.",
}


@dataclass(frozen=True, slots=True)
class _Receipt:
    message_id: str
    emoji: Emoji
    author: Person
    is_task: bool = False
    opened_thread: bool = False


class Receipts:
    def __init__(self, thread: StoredThread, client: ChatClient) -> None:
        self._thread = thread
        self._client = client
        self._reacting = client.on_demand(self._add_all)
        self._owed: dict[str, _Receipt] = {}  # by message
        self._acknowledged: set[str] = set()  # messages whose author has had some receipt
        self._awaited_at: deque[float] = deque(maxlen=_AWAITED_A_MINUTE)

    def resume(self) -> None:
        for entry in self._thread.state.inbox.values():
            if not entry.read_by:
                self._owe_for(entry)

    def hear(self, records: Sequence[Record]) -> None:
        inbox = self._thread.state.inbox
        for record in records:
            match record.event:
                case MessageReceived(fate="thanks", source=source, author=author):
                    self._owe(_Receipt(source, Emoji.THUMBS_UP, author))
                case MessageReceived(fate="answer", source=source, author=author):
                    self._owe(_Receipt(source, Emoji.STORED, author))
                case MessageReceived(fate="aside", source=source, author=author) if record.run:
                    self._owe(_Receipt(source, Emoji.OVERHEARD, author))
                case MessageReceived(id=id) | MessageMoved(id=id) if id in inbox:
                    self._owe_for(inbox[id])
                case Told(ids=ids):
                    for entry in filter(None, map(inbox.get, ids)):
                        if len(entry.read_by) == 1:  # and not again for each worker
                            self._owe_for(entry)

    def _owe_for(self, entry: Entry) -> None:
        if entry.fate == "aside":
            return
        unread = Emoji.QUEUED if entry.fate == "followup" else Emoji.STORED
        emoji = Emoji.READ if entry.read_by else unread
        thread = self._thread.state
        opened_thread = entry.at == thread.since and not thread.joined_later
        self._owe(_Receipt(entry.source, emoji, entry.author, entry.fate == "task", opened_thread))

    def _owe(self, receipt: _Receipt) -> None:
        if receipt.message_id:  # a slash command or a program's request has no message
            self._owed[receipt.message_id] = receipt
            self._reacting.request()
            self._thread.check_conditions()  # a courtesy that is waiting gives way

    def _first_awaited(self) -> _Receipt | None:
        """Whoever writes watches for one receipt. A task needs none once its run has posted."""
        now = asyncio.get_running_loop().time()
        if len(self._awaited_at) == _AWAITED_A_MINUTE and now - self._awaited_at[0] < 60:
            return None
        run = self._thread.state.run or self._thread.state.last_run
        for receipt in self._owed.values():
            is_evident = receipt.emoji is Emoji.THUMBS_UP or (receipt.is_task and run and run.has_posted)
            if not is_evident and receipt.message_id not in self._acknowledged:
                return receipt
        return None

    async def _add_all(self) -> None:
        await asyncio.sleep(_DELAY_SECONDS)
        while self._owed:
            try:
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    if receipt := self._first_awaited():
                        await self._add_awaited(receipt)
                    else:
                        await self._add_courtesy(next(iter(self._owed.values())))
            except TimeoutError:
                self._owed.clear()

    async def _add_awaited(self, receipt: _Receipt) -> None:
        """Where reactions have run out, a private word says the same, and the reaction follows when it can."""
        client = self._client
        ref = self._thread.ref
        self._awaited_at.append(asyncio.get_running_loop().time())
        can_whisper = client.limits.whispers_in_place and receipt.emoji in _IN_WORDS
        waiting = partial(_at_most, _WHISPER_AFTER_SECONDS if can_whisper else None)
        try:
            await self._add_in_turn(receipt, Urgency.RECEIPT, waiting)
        except Interrupted:
            about = Message(ref, receipt.message_id, receipt.author, "", 0, has_earlier=True)
            emoji = self._owed[receipt.message_id].emoji  # it may have been read meanwhile
            whisper = partial(client.adapter.whisper, about, f"{emoji} {_IN_WORDS.get(emoji, '')}".strip())
            with suppress(Refused):
                await client.call("whisper", ref, Urgency.RECEIPT, whisper)
        self._acknowledged.add(receipt.message_id)

    async def _add_courtesy(self, receipt: _Receipt) -> None:
        with suppress(Interrupted):
            await self._add_in_turn(receipt, Urgency.COURTESY, partial(self._thread.cancel_when, self._first_awaited))

    async def _add_in_turn(self, receipt: _Receipt, urgency: Urgency, waiting: Waiting) -> None:
        ref = self._thread.ref
        if receipt.opened_thread:  # it lies in the channel, and shares that budget with other threads' first messages
            ref = replace(ref, id=ref.channel)
        await self._client.call("react", ref, urgency, partial(self._add, receipt.message_id), waiting)

    async def _add(self, message_id: str) -> None:
        receipt = self._owed[message_id]
        with suppress(Refused):  # the message may be gone
            await self._client.adapter.react(message_id, receipt.emoji)
        self._acknowledged.add(message_id)
        if self._owed[message_id] == receipt:
            del self._owed[message_id]


@asynccontextmanager
async def _at_most(seconds: float | None) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        raise Interrupted from None
