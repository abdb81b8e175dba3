"""`Agent`: one conversation with the engine, which any thread or task can steer and stop."""

import asyncio
import os
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from bot.agent.background import CHANNEL, BackgroundEngine, background_loop, environment, outlast_main_thread
from bot.agent.given_tools import AnyTool, GivenTools
from bot.agent.invocation import Invocation, News
from bot.agent.mailbox import Mailbox
from bot.agent.outcomes import OnApproval, OnQuestion
from bot.agent.responder import Responder
from bot.agent.steering import MAX_MESSAGES, MessageSteeringProtocol, SteeringMessage, refuse
from bot.app.configuration import NO_MODEL, Configuration
from bot.app.resolver import Program
from bot.app.roles import Toolkit
from bot.app.serve import serve
from bot.app.signals import cancel_on_signals
from bot.config.settings import PREFIX
from bot.core.errors import SetupError, SteerbotError
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.spec import BusyMode, Role, RunSpec
from bot.engine.handle import ThreadHandle
from bot.tools.caller import Caller


@dataclass(frozen=True, slots=True)
class _Conversation:
    engine: BackgroundEngine
    thread: ThreadHandle


class Agent:
    def __init__(
        self,
        name: str = "",
        instructions: str = "",
        llm: str | None = None,
        tools: Iterable[AnyTool] | None = None,
        message_steering: bool | MessageSteeringProtocol | None = False,
        *,
        max_messages: int = MAX_MESSAGES,
        check_interval: float = 0.1,
        on_question: OnQuestion | None = None,
        on_approval: OnApproval | None = None,
        workspace: str | os.PathLike[str] | None = None,
    ) -> None:
        backend = None if isinstance(message_steering, bool) else message_steering
        if backend is not None and not isinstance(backend, MessageSteeringProtocol):
            raise SetupError("message_steering must be True, False or have every member of MessageSteeringProtocol.")
        if not (max_messages > 0 and check_interval > 0):
            raise SetupError("max_messages and check_interval must be above 0.")
        self.name = name
        self._instructions = f"Your name is {name}.\n{instructions or ''}" if name else instructions or ""
        self._llm = (llm or "").strip()
        self._tools = GivenTools(tools or ())
        self._on_question = on_question
        self._on_approval = on_approval
        self._steers = message_steering not in (False, None)
        self._mailbox = Mailbox(backend, max_messages, check_interval)
        self._folder = "" if workspace is None else str(Path(workspace).expanduser().absolute())
        self._conversation: _Conversation | None = None
        self._invocation: Invocation | None = None
        self._busy = threading.Lock()

    @property
    def message_steering_enabled(self) -> bool:
        return self._steers and (self._mailbox.backend is None or bool(self._mailbox.backend.enabled))

    def steer(self, message: str, priority: int = 5) -> str:
        """Steers the run, or the next one. Returns the steer's id; or warns and returns "" if it is refused."""
        if not self.message_steering_enabled:
            return refuse("steering is off. Pass message_steering=True, or enable the backend")
        return self._mailbox.send(message, priority)

    def get_steering_status(self) -> dict[str, Any]:
        if not self._steers:
            return {"enabled": False, "pending_count": 0}
        return {"enabled": self.message_steering_enabled, **self._mailbox.status()}

    def take_parked(self) -> list[SteeringMessage]:
        """Removes and returns the steers that a stop or a failure left unread."""
        return self._mailbox.take_parked()

    def stop(self) -> bool:
        """Returns at once, with whether anything was running. `start` raises `RunStopped` when the run has ended."""
        if invocation := self._invocation:
            invocation.stop()
        return invocation is not None

    def start(self, prompt: str) -> str:
        """Runs the task and then any follow-ups. Returns their answers, with a blank line between them."""
        invocation = self._begin(prompt, _loop_for("start"))
        try:
            return invocation.result()
        finally:
            _end(invocation)

    async def astart(self, prompt: str) -> str:
        invocation = self._begin(prompt, asyncio.get_running_loop())
        try:
            await asyncio.wrap_future(invocation.ended)
        finally:
            await _aend(invocation)
        return invocation.result()

    def stream(self, prompt: str, *, deltas: bool = False) -> Generator[News, None, None]:
        """As `start`, but yields the events as they are stored. Closing it early stops the run.

        With `deltas`, it also yields each piece of a reply as the model writes it.
        """
        events: SimpleQueue[News | None] = SimpleQueue()
        invocation = self._begin(prompt, _loop_for("stream"), events.put, deltas=deltas)
        try:
            yield from iter(events.get, None)
        finally:
            _end(invocation)
        invocation.result()

    async def astream(self, prompt: str, *, deltas: bool = False) -> AsyncGenerator[News, None]:
        events: asyncio.Queue[News | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        put = events.put_nowait
        invocation = self._begin(prompt, loop, lambda news: loop.call_soon_threadsafe(put, news), deltas=deltas)
        try:
            while event := await events.get():
                yield event
        finally:
            await _aend(invocation)
        invocation.result()

    def undo(self) -> str:
        """Restores the workspace to before the last run, as `!undo` does. Returns what it did, in words."""
        return self._begin(None, _loop_for("undo")).result()

    async def aundo(self) -> str:
        invocation = self._begin(None, asyncio.get_running_loop())
        await asyncio.wrap_future(invocation.ended)
        return invocation.result()

    def serve(self, busy_mode: BusyMode | None = None) -> None:
        """Answers in Slack and Discord, as `steerbot serve` does, until Ctrl-C or SIGTERM."""

        async def until_signalled() -> None:
            if threading.current_thread() is threading.main_thread():  # no other can handle a signal
                cancel_on_signals()
            outlast_main_thread(asyncio.get_running_loop(), "serve")
            await self.aserve(busy_mode)

        _require_no_loop("serve")
        with suppress(KeyboardInterrupt, asyncio.CancelledError):
            asyncio.run(until_signalled())

    async def aserve(self, busy_mode: BusyMode | None = None) -> None:
        env = environment() | ({f"{PREFIX}BUSY_MODE": busy_mode} if busy_mode else {})
        toolkit = Toolkit(self._tools.own(Caller(asyncio.get_running_loop())))
        defaults = RunSpec(role=Role(self._instructions, self._tools.built_in, toolkit="agent"), model=self._llm)
        await serve(Configuration.load(env), Program(defaults, toolkits={"agent": toolkit}))

    def _begin(
        self,
        prompt: str | None,
        loop: asyncio.AbstractEventLoop,
        on_event: Callable[[News | None], object] | None = None,
        *,
        deltas: bool = False,
    ) -> Invocation:
        """With no `prompt`, an undo. `on_event` gets None after the last event."""
        if prompt is not None and not (prompt.strip() and len(prompt) <= MAX_MESSAGE_CHARS):
            raise SetupError(f"The task must have from 1 to {MAX_MESSAGE_CHARS:,} characters.")
        if self._conversation and self._conversation.engine.pid != os.getpid():
            raise SetupError("This Agent has run in the parent process. Make a new one after the fork.")
        engine_loop = background_loop("engine")
        responder = Responder(Caller(loop), self._on_question, self._on_approval)
        invocation = Invocation(engine_loop, self._mailbox, responder, on_event, wants_deltas=deltas)
        if on_event:
            invocation.ended.add_done_callback(lambda _: on_event(None))
        if not self._busy.acquire(blocking=False):
            raise SteerbotError("This Agent is already running. Use steer(), wait for it, or make another Agent.")
        self._invocation = invocation
        self._mailbox.wake = invocation.wake
        asyncio.run_coroutine_threadsafe(self._work(invocation, prompt), engine_loop)
        return invocation

    async def _work(self, invocation: Invocation, prompt: str | None) -> None:
        result: str | Exception
        try:
            if self._conversation is None:
                self._conversation = await self._new_conversation()
            if prompt is None:
                result = await invocation.undo(self._conversation.thread)
            else:
                result = await self._run(invocation, self._conversation, prompt)
        except Exception as error:
            result = error
        self._invocation = None
        self._busy.release()
        invocation.ended.set_result(result)

    async def _new_conversation(self) -> _Conversation:
        engine = await BackgroundEngine.shared()
        if not self._llm and not engine.configuration.agent_or_model(CHANNEL):
            raise SetupError(NO_MODEL)
        engine.program.folders.add(self._folder)
        thread = await engine.new_thread()
        weakref.finalize(self, engine.forget, thread).atexit = False
        return _Conversation(engine, thread)

    async def _run(self, invocation: Invocation, conversation: _Conversation, prompt: str) -> str:
        thread = conversation.thread
        role = Role(self._instructions, self._tools.built_in, asks=self._on_question is not None, toolkit=thread.ref.id)
        toolkits = conversation.engine.program.toolkits
        toolkits[role.toolkit] = Toolkit(self._tools.own(invocation.caller), partial(invocation.fetch_steers, thread))
        try:
            return await invocation.run(thread, RunSpec(role=role, model=self._llm, folder=self._folder), prompt)
        finally:
            del toolkits[role.toolkit]


def _require_no_loop(method: str) -> None:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise SetupError(f"{method}() would block the running event loop. Use a{method}() there.")


def _loop_for(method: str) -> asyncio.AbstractEventLoop:
    """For the async functions of a caller that has no loop. It is always the same, since their clients bind to it."""
    _require_no_loop(method)
    return background_loop("functions")


def _end(invocation: Invocation) -> None:
    if not invocation.ended.done():
        invocation.stop()
        invocation.ended.result()


async def _aend(invocation: Invocation) -> None:
    if not invocation.ended.done():
        invocation.stop()
        await asyncio.wrap_future(invocation.ended)
