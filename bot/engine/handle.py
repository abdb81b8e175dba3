"""The only way into a thread for a caller that is no adapter. Each method is one rule, stored before it returns."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import TypeVar

from bot.core.firings import Fired, Firing, Report
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.core.priority import SteeringPriority
from bot.core.rules import firings, parking, prompts, requests
from bot.core.spec import RunSpec, SequenceTask
from bot.core.state import Prompt, Thread
from bot.store.appending import if_slow
from bot.store.thread import Listener, StoredThread, Viewer

T = TypeVar("T")


class ThreadHandle:
    """Text that comes this way is never taken for a command. A `key` makes repeating a request harmless."""

    def __init__(self, thread: StoredThread) -> None:
        self._thread = thread

    @property
    def ref(self) -> ThreadRef:
        return self._thread.ref

    @property
    def state(self) -> Thread:
        """To read only, and not to keep across an `await`."""
        return self._thread.state

    @property
    def policy(self) -> Policy:
        return self._thread.policy

    async def start(self, spec: RunSpec, text: str = "", *, by: Person, key: str) -> bool:
        """False if that key has started a run here before. Raises `ThreadBusy` if another run is live."""
        return await self._thread.transact(partial(requests.start, spec=spec, text=text, by=by, key=key), durable=True)

    async def start_sequence(self, tasks: Sequence[SequenceTask], *, by: Person, key: str) -> bool:
        """As `start`, for tasks that run one after another."""
        start = partial(requests.start_sequence, tasks=tuple(tasks), by=by, key=key)
        return await self._thread.transact(start, durable=True)

    async def fire(self, firing: Firing) -> Fired:
        """Starts a trigger's run, or gives its report to the live one."""
        return await self._thread.transact(partial(firings.fire, firing=firing), durable=True)

    async def follow(self, news: Mapping[str, Report], task: str) -> bool:
        """As `fire`, for what has come of the thread's own work. Only a few runs start this way without a person."""
        return await self._thread.transact(partial(firings.follow, news=news, task=task), durable=True)

    async def announce(self, post: Post, *, key: str) -> None:
        await self._thread.transact(partial(firings.announce, key=key, post=post), durable=True)

    async def undo(self, *, by: Person) -> str:
        """Starts a run that restores the files, or else returns why there is nothing to restore."""
        return await self._thread.transact(partial(requests.start_undo, by=by), durable=True)

    async def steer(
        self, text: str, *, by: Person, key: str, priority: int = SteeringPriority.NORMAL, past_cap: bool = False
    ) -> bool:
        """False if no run is live, or it is stopping. Past the cap it is a follow-up, unless `past_cap`."""
        steer = partial(requests.steer, text=text, by=by, key=key, priority=priority, past_cap=past_cap)
        return await self._thread.commit(steer, durable=True)

    async def stop(self, *, by: Person | None) -> bool:
        """Whether there was a run. It has not ended yet."""
        stop = partial(requests.stop, by=by)
        with if_slow(partial(self._thread.look_for_stop, stop)) if self._thread.tenure.can_end else nullcontext():
            return await self._thread.commit(stop, durable=True)

    async def fail(self, reason: str) -> None:
        """As `stop`, but the run ends as failed."""
        await self._thread.commit(partial(requests.fail, reason=reason), durable=True)

    async def answer(self, prompt_id: str, text: str, *, by: Person) -> bool:
        """False if that question is not open."""
        return await self._thread.commit(partial(requests.answer, id=prompt_id, text=text, by=by), durable=True)

    async def decide(self, prompt_id: str, *, approved: bool, by: Person) -> bool:
        """Approves or denies. False if that approval is not open, or this person may not."""
        decide = partial(requests.decide, id=prompt_id, approved=approved, by=by)
        return await self._thread.commit(decide, durable=True)

    async def ask_again(self) -> None:
        """Posts the open prompt anew, for a screen that no longer shows it."""
        await self._thread.commit(prompts.repeat)

    async def choose_agent(self, agent: str, arguments: Sequence[str]) -> None:
        """For a run that is about to resume."""
        await self._thread.commit(partial(requests.choose_agent, agent=agent, arguments=tuple(arguments)))

    async def discard_parked(self, *, by: Person) -> None:
        await self._thread.commit(lambda tx: parking.discard(tx, tx.thread.entries("parked"), by))

    async def wait_until_idle(self) -> None:
        """Until no run is live, and all that the thread had to say is posted and stored."""
        while await self._thread.commit(lambda tx: tx.thread.status == "live"):
            await self.until(lambda: self.state.status != "live")

    async def next_prompt(self) -> Prompt:
        """The open question or approval, once there is one and people can see it."""
        while not (prompt := self.state.answerable_prompt):
            await self._thread.changed()
        return prompt

    async def until(self, condition: Callable[[], object]) -> None:
        await self._thread.until(condition)

    def cancel_when(self, condition: Callable[[], object]) -> AbstractAsyncContextManager[None]:
        """Cancels the body and raises `Interrupted` as soon as a change to the thread makes `condition` hold."""
        return self._thread.cancel_when(condition)

    def events(self, listener: Listener) -> AbstractContextManager[None]:
        """Within the block, `listener` hears each transaction's events as soon as they are stored."""
        return _enrolled(listener, self._thread.listeners)

    def deltas(self, viewer: Viewer) -> AbstractContextManager[None]:
        """Within the block, `viewer` sees each reply as the model writes it."""
        return _enrolled(viewer, self._thread.viewers)


@contextmanager
def _enrolled(member: T, members: list[T]) -> Iterator[None]:
    members.append(member)
    try:
        yield
    finally:
        members.remove(member)
