"""One call of `start`: a task and its follow-ups, from the first transaction until the thread is idle."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias
from uuid import uuid4

from bot.agent.mailbox import BACKEND_SECONDS, Mailbox
from bot.agent.steering import level
from bot.concurrency import Tasks
from bot.core import events as e
from bot.core.commands import Command
from bot.core.errors import SteerbotError
from bot.core.inputs import Person
from bot.core.priority import SteeringPriority
from bot.core.rules import commands, prompts, runs
from bot.core.rules.inbox import put_to_work
from bot.core.state import Prompt, Thread
from bot.core.transaction import Tx
from bot.engine.link import LiveThread
from bot.store.thread import Interrupted
from bot.tools.functions import Caller, promise

log = logging.getLogger(__name__)
_USER = Person("python", "User")
_DELIVERY = e.PageSent | e.PostDropped | e.PromptShown | e.CardPosted | e.CardClosed


@dataclass(frozen=True, slots=True)
class Question:
    text: str
    options: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Approval:
    tool: str
    arguments: dict[str, Any]
    details: str  # what an approver in chat would read, changed files included


OnQuestion: TypeAlias = Callable[[Question], str | Awaitable[str | None] | None]
OnApproval: TypeAlias = Callable[[Approval], bool | Awaitable[bool]]


class RunFailed(SteerbotError):
    """A run did not complete. `answer` holds what was answered before that."""

    def __init__(self, outcome: e.RunOutcome, reason: str, answer: str = "") -> None:
        super().__init__(outcome, reason, answer)
        self.outcome, self.reason, self.answer = outcome, reason, answer

    def __str__(self) -> str:
        return f"{self.outcome.capitalize()}: {self.reason}"


class RunStopped(RunFailed):
    pass


def say(tx: Tx, by: Person, text: str, id: str = "", priority: int = SteeringPriority.NORMAL) -> None:
    """A task in an idle thread, and a steer in a busy one. No text is taken for a command."""
    if tx.thread.since is None:
        tx.emit(e.ThreadOpened(tx.thread.ref, tx.now))
    at = max(tx.now, tx.thread.stopped_at)
    put_to_work(tx, e.MessageReceived(id or uuid4().hex, by, text, at, "task", priority=priority), "steer")


async def _idle(thread: LiveThread) -> None:
    while await thread.persist(lambda tx: tx.thread.run):
        await thread.until(lambda: not thread.state.run)


class Answers:
    """A listener that keeps the last answer of each run."""

    def __init__(self) -> None:
        self._by_run: dict[str, str] = {}

    def hear(self, thread: Thread, records: Sequence[e.Record]) -> None:
        for record in records:
            match record.event:
                case e.PostQueued(post=post) if post.kind == "answer":
                    self._by_run[record.run] = post.blocks[0].text
                case e.ModelReplied(cut_off=True):
                    log.warning("A reply was cut off at the output limit (STEERBOT_MAX_OUTPUT_TOKENS).")

    def take(self) -> str:
        answers, self._by_run = self._by_run, {}
        return "\n\n".join(answers.values())


@dataclass
class Turn:
    """`stop`, `wake` and `ended` work from any thread; the rest belongs to the engine's loop."""

    loop: asyncio.AbstractEventLoop
    caller: Caller
    mailbox: Mailbox
    on_question: OnQuestion | None
    on_approval: OnApproval | None
    on_event: Callable[[e.Event], object] | None

    def __post_init__(self) -> None:
        self.ended = promise()  # with the answer, or with the error as its result, which a cancelled caller may ignore
        self._answers, self._woken, self._stopping = Answers(), asyncio.Event(), False
        self._cause: Exception | None = None

    def result(self) -> str:
        result: str | Exception = self.ended.result()
        if isinstance(result, Exception):
            raise result
        return result

    def wake(self) -> None:
        self.loop.call_soon_threadsafe(self._woken.set)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def hear(self, thread: Thread, records: Sequence[e.Record]) -> None:
        self.mailbox.follow(thread)
        self._answers.hear(thread, records)
        for record in records:
            if isinstance(record.event, e.RunEnded):
                self._end = record.event
            if self.on_event and not isinstance(record.event, _DELIVERY):
                with suppress(RuntimeError):  # the caller's loop has closed
                    self.on_event(deepcopy(record.event))  # the model's history shares its parts

    async def run(self, thread: LiveThread, task: str) -> str:
        def begin(tx: Tx) -> None:
            say(tx, _USER, self._clean(task))
            self._deliver(tx)

        def withdraw_parked(tx: Tx) -> None:  # the mailbox keeps them for the caller
            for entry in tx.thread.entries("parked"):
                tx.emit(e.MessageMoved(entry.id, "withdrawn"))

        self._thread, self._clean, helpers = thread, thread.link.engine.clean, Tasks()
        await thread.transact(begin)
        for helper in (self._deliver_when_woken, self._respond, self._poll):
            helpers.spawn(helper())
        try:
            await _idle(thread)
            await thread.persist(withdraw_parked)
        finally:
            await helpers.close()
        last, answer = thread.state.last_run, self._clean(self._answers.take())
        if last and (end := last.end) and end.outcome != "completed":
            kind = RunStopped if end.outcome == "stopped" else RunFailed
            raise kind(end.outcome, self._clean(end.text), answer) from self._cause
        return answer

    async def undo(self, thread: LiveThread) -> str:
        def begin(tx: Tx) -> str:
            return commands.run(tx, Command("undo"), e.MessageReceived(uuid4().hex, _USER, "", tx.now, "command"))

        if nothing_to_do := await thread.transact(begin):
            return nothing_to_do
        await _idle(thread)
        if self._end.outcome != "completed":
            raise RunFailed(self._end.outcome, self._end.text)
        return self._end.text

    def _deliver(self, tx: Tx) -> None:
        """Steers that come too late for this run wait for the next `start`."""
        if not tx.thread.run or tx.run.stop:
            return
        for id, message in self.mailbox.in_state("waiting").items():
            say(tx, _USER, self._clean(message.content), id, int(level(message.priority)))
        if self._stopping:
            runs.request_stop(tx, e.StopRequested(None, max(entry.at for entry in tx.thread.inbox.values())))

    async def _deliver_when_woken(self) -> None:
        while await self._woken.wait():
            self._woken.clear()
            await self._thread.persist(self._deliver)

    async def _poll(self) -> None:
        while self.mailbox.backend is not None:
            await asyncio.sleep(self.mailbox.check_interval)
            await self.before_step()

    async def before_step(self) -> None:
        if (backend := self.mailbox.backend) is not None:
            with suppress(TimeoutError):
                async with asyncio.timeout(BACKEND_SECONDS):
                    await self.caller.call(partial(self.mailbox.drain, backend))
        if self._stopping or self.mailbox.in_state("waiting"):
            await self._thread.persist(self._deliver)

    def _open_prompt(self) -> Prompt | None:
        return self._thread.state.answerable_prompt

    async def _respond(self) -> None:
        while True:
            await self._thread.until(self._open_prompt)
            if prompt := self._open_prompt():
                with suppress(Interrupted):  # a steer, a stop or the clock closed it
                    await self._respond_to(prompt)

    async def _respond_to(self, prompt: Prompt) -> None:
        def still_open() -> Prompt | None:
            return now if (now := self._open_prompt()) and now.opened.id == prompt.opened.id else None

        def close(tx: Tx) -> None:
            self._deliver(tx)  # a steer sent meanwhile comes first
            if not (now := still_open()):
                return
            if isinstance(reply, Exception):
                self._cause, why = reply, f"on_{now.opened.kind} raised {reply!r}."
            elif now.opened.kind == "approval":
                if not (reply is True and prompts.approve(tx, now, _USER)):  # "no" is truthy
                    prompts.deny(tx, now, _USER)
                return
            elif reply is not None:
                prompts.answer(tx, now, _USER, self._clean(str(reply)))
                return
            else:
                why = f"no on_question callback answered “{now.post.blocks[0].text}”. Answer with the next start()."
            runs.request_stop(tx, e.StopRequested(None, max(tx.now, tx.run.start.requested_at), "fail", why))

        async with self._thread.unless(lambda: not still_open()):
            try:
                reply = await self._ask(prompt)
            except Exception as error:
                reply = error
        await self._thread.persist(close)

    async def _ask(self, prompt: Prompt) -> object:
        blocks = self._thread.link.room.masked(prompt.post).blocks
        if prompt.opened.kind == "question":
            question = Question(blocks[0].text, prompt.opened.options)
            return self.on_question and await self.caller.call(partial(self.on_question, question))
        plan = self._thread.state.live_run.calls[prompt.opened.owner].plan
        approval = Approval(plan.tool, json.loads(plan.arguments or "{}"), "\n".join(b.text for b in blocks[:-1]))
        return self.on_approval and await self.caller.call(partial(self.on_approval, approval))
