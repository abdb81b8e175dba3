"""One thread's side of its platform: what shows there after each transaction, and what its runs ask of it."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from typing import BinaryIO, TypeVar

from bot.chat.adapter import Operation, Refused, Unreachable
from bot.chat.cards import Cards
from bot.chat.client import ChatClient
from bot.chat.details import Details
from bot.chat.indicator import Indicator
from bot.chat.opening import Opener
from bot.chat.outbox import Outbox
from bot.chat.prompts import Prompts
from bot.chat.rate_limits import DOWNLOAD_SECONDS, Urgency
from bot.chat.receipts import Receipts
from bot.chat.whispers import Whispers
from bot.core.drafts import Delta
from bot.core.errors import SteerbotError
from bot.core.events import Record
from bot.core.inputs import Attachment, Message, Person, ThreadRef
from bot.engine.catch_up import CatchUp
from bot.engine.gaps import Gaps
from bot.engine.shared import LoadThread, notes_of
from bot.store.journal import Journal
from bot.store.patience import patiently
from bot.store.thread import StoredThread

T = TypeVar("T")
_FETCH_SECONDS = 60
_LOOK_UP_SECONDS = 10


class ThreadChat:
    def __init__(
        self,
        thread: StoredThread,
        *,
        client: ChatClient,
        journal: Journal,
        gaps: Gaps,
        catch_up: CatchUp,
        load: LoadThread,
    ) -> None:
        self._thread = thread
        self._client = client
        self._gaps = gaps
        self._catch_up = catch_up
        self._load = load
        self._opener = Opener(thread, client, found_late=lambda: catch_up.again(thread))
        self._outbox = Outbox(thread, client, journal, found_late=lambda: catch_up.again(thread))
        self._prompts = Prompts(thread, client)
        self._cards = Cards(thread, client)
        self._receipts = Receipts(thread, client)
        self._indicator = Indicator(thread, client)
        self._whispers = Whispers(thread, client)
        self._details = Details(thread, client, journal)
        thread.viewers.append(self._show_delta)

    def hear(self, records: Sequence[Record]) -> None:
        self._opener.hear(records)
        for part in (self._outbox, self._prompts, self._receipts, self._cards, self._indicator, self._whispers):
            part.hear(records)
        self._details.hear(records)

    def resume(self) -> None:
        """Shows what an earlier process left unshown."""
        self._receipts.resume()
        self._indicator.reset()
        self.hear(())

    def show_activity(self, activity: str) -> None:
        self._cards.show_activity(activity)

    def show_background(self, commands: Sequence[str]) -> None:
        self._cards.show_background(commands)

    def _show_delta(self, delta: Delta) -> None:
        if self._client.limits.streams:
            self._client.adapter.show_delta(self._thread.ref, delta)
        else:
            self._cards.show_delta(delta)

    def is_behind(self) -> bool:
        return self._gaps.is_behind(self._thread)

    async def catch_up(self) -> None:
        await self._catch_up.thread(self._thread)

    async def history(self) -> list[Message]:
        return await self._fetch("read", lambda: self._client.adapter.history(self._thread.ref, 0))

    async def download(self, file: Attachment, into: BinaryIO) -> None:
        async def attempt() -> None:
            await asyncio.to_thread(into.truncate, into.seek(0))
            await self._client.adapter.download_to(file, into)

        await self._fetch("download", attempt, seconds=DOWNLOAD_SECONDS)

    async def transcript(self, file: Attachment) -> str:
        with suppress(SteerbotError):
            return await self._fetch("download", lambda: self._client.adapter.transcript(file))
        return ""

    async def link_if_recallable(self, thread: ThreadRef) -> str | None:
        with suppress(Refused):  # it is deleted, or the bot can no longer see it
            if await self._fetch("audience", lambda: self._client.adapter.may_recall(thread, self._thread.ref)):
                return self._client.adapter.link_to(thread)
        return None

    async def channel_notes(self) -> Sequence[str]:
        notes = await patiently(
            self._thread.tenure, self._load, notes_of(self._thread.ref.platform, self._thread.ref.channel)
        )
        return notes.state.memories

    async def current(self, person: Person) -> Person:
        with suppress(SteerbotError, TimeoutError):
            async with asyncio.timeout(_LOOK_UP_SECONDS):
                await self._client.ready.wait()
                return await self._client.adapter.current(person, self._thread.ref)
        return person

    async def _fetch(
        self, operation: Operation, call: Callable[[], Awaitable[T]], seconds: float = _FETCH_SECONDS
    ) -> T:
        try:
            async with asyncio.timeout(seconds):
                await self._client.ready.wait()
                return await self._client.read(operation, self._thread.ref, Urgency.ANSWER, call)
        except TimeoutError:
            raise Unreachable("The download took too long. Attach it again.") from None
