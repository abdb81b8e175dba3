"""What a platform does while the journal fails: it keeps stops alive, and catches up once there is room."""

import asyncio
import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial

from bot.chat.adapter import Refused
from bot.chat.client import ChatClient
from bot.chat.rate_limits import Urgency
from bot.concurrency import Tasks
from bot.core.errors import StoreError
from bot.core.events import StopRequested
from bot.core.inputs import Input, Message, ThreadRef
from bot.core.posts import Emoji
from bot.engine.shared import LoadThread
from bot.store.journal import Journal
from bot.store.thread import StoredThread

log = logging.getLogger(__name__)
_LOOK_EVERY = 1.0  # seconds


class Outage:
    def __init__(
        self,
        *,
        journal: Journal,
        client: ChatClient,
        load: LoadThread,
        tasks: Tasks,
        on_end: Callable[[Collection[ThreadRef]], None],
    ) -> None:
        """`on_end` is given the threads in which a message was not stored."""
        self._journal = journal
        self._client = client
        self._load = load
        self._tasks = tasks
        self._on_end = on_end
        self._missed: dict[ThreadRef, None] = {}  # in order
        self._is_waiting = False
        self._stopping: set[str] = set()

    def missed(self, item: Input) -> None:
        """The platform may never send it again."""
        if isinstance(item, Message):
            self._missed[item.thread] = None
        if not self._is_waiting:
            self._is_waiting = True
            self._tasks.spawn(self._wait_for_end())

    async def _wait_for_end(self) -> None:
        await asyncio.sleep(_LOOK_EVERY)
        while not await self._journal.is_working():  # noqa: ASYNC110 (a disk gives no signal)
            await asyncio.sleep(_LOOK_EVERY)
        log.info("The journal works again. Catching up on what could not be stored.")
        missed, self._missed = self._missed, {}
        self._is_waiting = False
        self._on_end(missed)

    def see_stop_stored(self, thread: StoredThread) -> None:
        """A run that waits for a person has no runner, whose next write would carry the stop."""
        if thread.ref.key not in self._stopping:
            self._stopping.add(thread.ref.key)
            self._tasks.spawn(self._store_stop(thread))
            if thread.tenure.can_end:
                self._client.on_demand(partial(self._leave_sign, thread)).request()

    async def _leave_sign(self, thread: StoredThread) -> None:
        """The next leader may be on another machine, with only the platform to learn of the stop from."""
        run = thread.state.run
        if run and run.stop and run.card_id:
            react = partial(self._client.adapter.react, run.card_id, Emoji.STOP)
            with suppress(Refused):
                await self._client.call("react", thread.ref, Urgency.PROMPT, react)

    async def _store_stop(self, thread: StoredThread) -> None:
        try:
            while stop := thread.held_stop:
                await self._note(thread.ref, stop)
                with suppress(StoreError):
                    await self._load(thread.ref)  # after a restart, its runner must begin as one that recovers
                await thread.commit(lambda tx: None)
                with suppress(StoreError):  # an old note stops no later run
                    await self._journal.forget_stop(thread.ref)
        finally:
            self._stopping.remove(thread.ref.key)

    async def _note(self, ref: ThreadRef, stop: StopRequested) -> None:
        try:
            await self._journal.note_stop(ref, stop)
        except StoreError as error:
            log.error("%s Until the stop is stored, a restart can lose it.", error, extra={"thread_key": ref.key})
