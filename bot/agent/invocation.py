"""One call of `start` or `undo`: a run and its follow-ups, until the thread is idle."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import TypeAlias
from uuid import uuid4

from bot.agent.mailbox import BACKEND_SECONDS, Mailbox
from bot.agent.outcomes import RunFailed, RunStopped
from bot.agent.responder import USER, Responder
from bot.agent.steering import level
from bot.concurrency import Tasks
from bot.core import events as e
from bot.core.drafts import Delta
from bot.core.spec import RunSpec
from bot.core.state import Thread
from bot.engine.handle import ThreadHandle
from bot.tools.caller import promise

News: TypeAlias = e.Event | Delta
log = logging.getLogger(__name__)
_DELIVERY = e.PageSent | e.PostDropped | e.PromptShown | e.CardPosted | e.CardClosed  # of posts that nobody sees
_DELIVERY |= e.PostRewritten | e.PostsWithheld | e.PostsReleased


class Invocation:
    """`stop`, `wake`, `ended` and `result` work from any thread; the rest belongs to the engine's loop."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        mailbox: Mailbox,
        responder: Responder,
        on_event: Callable[[News], object] | None,
        *,
        wants_deltas: bool = False,
    ) -> None:
        self.ended = promise()  # with the answer, or with the error as its result, which a cancelled caller may ignore
        self.caller = responder.caller
        self._loop = loop
        self._mailbox = mailbox
        self._responder = responder
        self._on_event = on_event
        self._wants_deltas = wants_deltas
        self._woken = asyncio.Event()
        self._is_stopping = False
        self._answers: dict[str, str] = {}  # each run's last
        self._last_end: e.RunEnded | None = None

    def result(self) -> str:
        result: str | Exception = self.ended.result()
        if isinstance(result, Exception):
            raise result
        return result

    def wake(self) -> None:
        self._loop.call_soon_threadsafe(self._woken.set)

    def stop(self) -> None:
        self._is_stopping = True
        self.wake()

    async def run(self, thread: ThreadHandle, spec: RunSpec, task: str) -> str:
        helpers = Tasks()
        with thread.events(self._hear), thread.deltas(self._see):
            await thread.start(spec, task, by=USER, key=uuid4().hex)
            helpers.spawn(self._deliver_when_woken(thread))
            helpers.spawn(self._responder.respond(thread, partial(self._deliver, thread)))
            helpers.spawn(self._poll_backend(thread))
            try:
                await thread.wait_until_idle()
                await thread.discard_parked(by=USER)  # the mailbox keeps them for the caller
            finally:
                await helpers.close()
        answer = "\n\n".join(self._answers.values())
        self._raise_unless_completed(answer)
        return answer

    async def undo(self, thread: ThreadHandle) -> str:
        with thread.events(self._hear):
            if nothing_to_do := await thread.undo(by=USER):
                return nothing_to_do
            await thread.wait_until_idle()
        return self._raise_unless_completed().text

    async def fetch_steers(self, thread: ThreadHandle) -> None:
        if (backend := self._mailbox.backend) is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(BACKEND_SECONDS):
                    await self.caller.call(partial(self._mailbox.drain, backend))
        await self._deliver(thread)

    def _raise_unless_completed(self, answer: str = "") -> e.RunEnded:
        end = self._last_end
        assert end
        if end.outcome != "completed":
            kind = RunStopped if end.outcome == "stopped" else RunFailed
            raise kind(end.outcome, end.text, answer) from self._responder.error
        return end

    def _hear(self, thread: Thread, records: Sequence[e.Record]) -> None:
        self._mailbox.follow(thread)
        for record in records:
            match record.event:
                case e.RunEnded():
                    self._last_end = record.event
                case e.PostQueued(post=post) if post.kind == "answer":
                    self._answers[record.run] = post.text
                case e.ModelReplied(cut_off=True):
                    log.warning("A reply was cut off at the output limit (STEERBOT_MAX_OUTPUT_TOKENS).")
            if self._on_event and not isinstance(record.event, _DELIVERY):
                self._pass_on(deepcopy(record.event))  # the model's history shares its parts

    def _see(self, delta: Delta) -> None:
        if self._wants_deltas:
            self._pass_on(delta)

    def _pass_on(self, news: News) -> None:
        if self._on_event:
            with suppress(RuntimeError):  # the caller's loop has closed
                self._on_event(news)

    async def _deliver(self, thread: ThreadHandle) -> None:
        """Steers that come too late for this run wait for the next `start`."""
        is_stopping = self._is_stopping  # read first, so that every steer sent before the stop is delivered before it
        for id, message in self._mailbox.in_state("waiting").items():
            if not await thread.steer(message.content, by=USER, key=id, priority=int(level(message.priority))):
                break
        if is_stopping:
            await thread.stop(by=None)

    async def _deliver_when_woken(self, thread: ThreadHandle) -> None:
        while True:
            await self._deliver(thread)
            await self._woken.wait()
            self._woken.clear()

    async def _poll_backend(self, thread: ThreadHandle) -> None:
        while self._mailbox.backend is not None:
            await asyncio.sleep(self._mailbox.check_interval)
            await self.fetch_steers(thread)
