"""What all of one platform's threads share when they post."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from bot.chat.adapter import Adapter, Unreachable
from bot.chat.budget import Budget
from bot.chat.pages import paginate
from bot.core.posts import Post, PostKind

log = logging.getLogger(__name__)
_ROOM_FOR_VERDICT = 300
_FIRST_RETRY, _LONGEST_RETRY = 0.25, 60.0
_RACE_SECONDS = 2.0  # within the three that platforms allow for an acknowledgement


class Postroom:
    def __init__(
        self, adapter: Adapter, mask: Callable[[str], str], spawn: Callable[[Coroutine[Any, Any, None]], object]
    ) -> None:
        self.adapter = adapter
        self.budget = Budget(adapter.limits)
        self.spawn = spawn
        self.online = asyncio.Event()  # set once the adapter has first connected
        self._mask = mask
        self._in_flight: dict[asyncio.Future[None], tuple[str, Post]] = {}

    def masked(self, post: Post) -> Post:
        return replace(post, blocks=tuple(replace(block, text=self._mask(block.text)) for block in post.blocks))

    def pages(self, post: Post) -> list[Post]:
        limits = self.adapter.limits
        if post.kind in ("question", "approval"):
            limits = replace(limits, max_size=limits.max_size - _ROOM_FOR_VERDICT)
        return [post] if post.file else paginate(self.masked(post), limits, self.adapter.size)

    @contextmanager
    def sending(self, thread_key: str, post: Post) -> Iterator[None]:
        """Covers a send and the write that records it."""
        recorded = asyncio.get_running_loop().create_future()
        self._in_flight[recorded] = thread_key, post
        try:
            yield
        finally:
            del self._in_flight[recorded]
            recorded.set_result(None)

    async def recorded(self, kind: PostKind, thread_key: str | None = None) -> bool:
        """A reply or reaction can beat the platform's answer to our own post. False if one is still in doubt."""
        racing = [
            recorded
            for recorded, (key, post) in self._in_flight.items()
            if thread_key in (None, key) and post.kind == kind
        ]
        return not racing or not (await asyncio.wait(racing, timeout=_RACE_SECONDS))[1]


class Lane:
    """Runs `work` after each `kick`, never twice at once, and again after a passing failure."""

    def __init__(self, room: Postroom, work: Callable[[], Awaitable[None]]) -> None:
        self._room, self._work = room, work
        self._wanted = self._running = False

    def kick(self) -> None:
        self._wanted = True
        if not self._running:
            self._running = True
            self._room.spawn(self._run())

    async def _run(self) -> None:
        delay = _FIRST_RETRY
        try:
            await self._room.online.wait()
            while self._wanted:
                self._wanted = False
                try:
                    await self._work()
                    delay = _FIRST_RETRY
                except Exception as error:
                    log.warning("%s Retrying in %g s.", error, delay, exc_info=not isinstance(error, Unreachable))
                    await asyncio.sleep(delay)
                    self._wanted, delay = True, min(2 * delay, _LONGEST_RETRY)
        finally:
            self._running = False
