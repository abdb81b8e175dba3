"""One platform, as all its threads use it: paced, paged and masked, whichever adapter is running for it now."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import TypeVar

from bot.chat.adapter import Adapter, Operation, Refused, Sent, Unreachable
from bot.chat.pages import paginate
from bot.chat.rate_limits import RateLimiter, Urgency, Waiting
from bot.concurrency import Tasks
from bot.core.errors import DatabaseAway, Replaced
from bot.core.inputs import ThreadRef
from bot.core.masking import Mask, masked
from bot.core.posts import Post, PostKind
from bot.core.tenure import Tenure

T = TypeVar("T")
log = logging.getLogger(__name__)
_ROOM_FOR_VERDICT = 300
_PAGINATE_INLINE = 4_000  # characters
_READ_RETRY_SECONDS = (0.25, 1.0)
_FIRST_RETRY_SECONDS = 0.25
_LONGEST_RETRY_SECONDS = 60.0
_RACE_SECONDS = 2.0  # within the three that platforms allow for an acknowledgement


class OnDemandTask:
    """Runs `work` after each `request`, never twice at once, and again after a passing failure."""

    def __init__(self, work: Callable[[], Awaitable[None]], tasks: Tasks, ready: asyncio.Event) -> None:
        self._work = work
        self._tasks = tasks
        self._ready = ready
        self._wanted = False
        self._running = False

    def request(self) -> None:
        self._wanted = True
        if not self._running:
            self._running = True
            self._tasks.spawn(self._run())

    async def _run(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        try:
            while self._wanted:
                await self._ready.wait()
                self._wanted = False
                try:
                    await self._work()
                    delay = _FIRST_RETRY_SECONDS
                except Replaced:
                    return
                except Exception as error:
                    is_unexpected = not isinstance(error, Unreachable | DatabaseAway)
                    log.warning("%s Retrying in %g s.", error, delay, exc_info=is_unexpected)
                    await asyncio.sleep(delay)
                    self._wanted = True
                    delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
        finally:
            self._running = False


class ChatClient:
    def __init__(self, adapter: Adapter, mask: Mask, tasks: Tasks, tenure: Tenure) -> None:
        self.adapter = adapter
        self._tenure = tenure
        self.limits = adapter.limits
        self.ready = asyncio.Event()  # the adapter has connected, and has not failed since
        self.rate_limiter = RateLimiter(adapter.limits)
        self._mask = mask
        self._tasks = tasks
        self._in_flight: dict[asyncio.Future[None], tuple[str, PostKind]] = {}

    def on_demand(self, work: Callable[[], Awaitable[None]]) -> OnDemandTask:
        return OnDemandTask(work, self._tasks, self.ready)

    async def call(
        self,
        operation: Operation,
        ref: ThreadRef,
        urgency: Urgency,
        call: Callable[[], Awaitable[T]],
        waiting: Waiting = nullcontext,
    ) -> T:
        async def call_if_leading() -> T:
            self._tenure.check()
            with self._tenure.acting():
                return await call()

        return await self.rate_limiter.call(operation, ref, urgency, call_if_leading, waiting)

    async def read(self, operation: Operation, ref: ThreadRef, urgency: Urgency, call: Callable[[], Awaitable[T]]) -> T:
        """As `call`, for a request that is safe to repeat."""
        for delay in _READ_RETRY_SECONDS:
            try:
                return await self.call(operation, ref, urgency, call)
            except Unreachable:
                await asyncio.sleep(delay)
        return await self.call(operation, ref, urgency, call)

    async def look_up(self, ref: ThreadRef, post: Post, key: str, since: float) -> Sent | None:
        """A post that may have got through. Where the platform refuses to say, a repeat is better than a loss."""
        with suppress(Refused):
            return await self.call("read", ref, Urgency.PROMPT, lambda: self.adapter.find(ref, post, key, since))
        return None

    def pages(self, post: Post) -> list[Post]:
        """A card shows more than the journal holds, and a secret may be newer than a post, so this masks too."""
        limits = self.limits
        if post.is_prompt:
            limits = replace(limits, max_size=limits.max_size - _ROOM_FOR_VERDICT)
        words = replace(post, file=None, more_files=())
        pages = paginate(masked(words, self._mask), limits, self.adapter.size)
        if post.file is None:
            return pages
        # A page with a file is no prompt: it can take neither a verdict nor a reaction.
        files = Post("notice" if post.is_prompt else post.kind, file=post.file, more_files=post.more_files)
        return [*pages, files] if post.kind == "answer" else [files, *pages]

    async def pages_of(self, post: Post) -> list[Post]:
        """`pages`, for a post of any length."""
        if sum(len(block.text) for block in post.blocks) < _PAGINATE_INLINE:
            return self.pages(post)
        return await asyncio.to_thread(self.pages, post)

    @contextmanager
    def sending(self, ref: ThreadRef, kind: PostKind) -> Iterator[None]:
        """Covers a send and the write that records it."""
        recorded = asyncio.get_running_loop().create_future()
        self._in_flight[recorded] = ref.key, kind
        try:
            yield
        finally:
            del self._in_flight[recorded]
            recorded.set_result(None)

    async def wait_until_recorded(self, kind: PostKind, thread_key: str | None = None) -> bool:
        """A reply or reaction can beat the platform's answer to our own post. False if one is still in doubt."""
        racing = [
            recorded
            for recorded, (its_thread, its_kind) in self._in_flight.items()
            if its_kind == kind and thread_key in (None, its_thread)
        ]
        if not racing:
            return True
        _, in_doubt = await asyncio.wait(racing, timeout=_RACE_SECONDS)
        return not in_doubt
