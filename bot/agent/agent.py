"""`Agent`: one conversation with the engine, which any thread or task can steer and stop."""

import asyncio
import os
import sys
import threading
import weakref
from collections.abc import AsyncGenerator, Callable, Generator, Iterable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from queue import SimpleQueue
from typing import Any

from bot.agent.host import Host, background_loop, environment
from bot.agent.mailbox import Mailbox
from bot.agent.persona import AnyTool, Persona
from bot.agent.steering import MAX_MESSAGES, MessageSteeringProtocol, SteeringMessage, refuse
from bot.agent.turn import OnApproval, OnQuestion, Turn
from bot.app.assembly import Assembly
from bot.app.serving import serve
from bot.config.file import load_config
from bot.config.settings import PREFIX, load_settings
from bot.core.errors import SetupError, SteerbotError
from bot.core.events import BusyMode, Event
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.engine.link import LiveThread
from bot.engine.profile import Profile
from bot.tools.functions import Caller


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
        self.name, self._on_question, self._on_approval = name, on_question, on_approval
        instructions = instructions or ""
        self._persona = Persona(
            f"Your name is {name}.\n{instructions}" if name else instructions, llm or "", tools or ()
        )
        self._steers, self._mailbox = (
            message_steering not in (False, None),
            Mailbox(backend, max_messages, check_interval),
        )
        self._workspace = None if workspace is None else Path(workspace).expanduser().absolute()
        self._home: tuple[Host, LiveThread] | None = None
        self._turn: Turn | None = None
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
        if turn := self._turn:
            turn.stop()
        return turn is not None

    def start(self, prompt: str) -> str:
        """Runs the task and then any follow-ups. Returns their answers, with a blank line between them."""
        turn = self._begin(prompt, _loop_for("start"))
        try:
            return turn.result()
        finally:
            _end(turn)

    async def astart(self, prompt: str) -> str:
        turn = self._begin(prompt, asyncio.get_running_loop())
        try:
            await asyncio.wrap_future(turn.ended)
        finally:
            await _aend(turn)
        return turn.result()

    def stream(self, prompt: str) -> Generator[Event, None, None]:
        """As `start`, but yields the events as they are stored. Closing it early stops the run."""
        events: SimpleQueue[Event | None] = SimpleQueue()
        turn = self._begin(prompt, _loop_for("stream"), events.put)
        try:
            yield from iter(events.get, None)
        finally:
            _end(turn)
        turn.result()

    async def astream(self, prompt: str) -> AsyncGenerator[Event, None]:
        events: asyncio.Queue[Event | None] = asyncio.Queue()
        loop = asyncio.get_running_loop()
        turn = self._begin(prompt, loop, lambda event: loop.call_soon_threadsafe(events.put_nowait, event))
        try:
            while event := await events.get():
                yield event
        finally:
            await _aend(turn)
        turn.result()

    def undo(self) -> str:
        """Restores the workspace to before the last run, as `!undo` does. Returns what it did, in words."""
        return self._begin(None, _loop_for("undo")).result()

    async def aundo(self) -> str:
        return await asyncio.to_thread(self.undo)

    def serve(self, busy_mode: BusyMode | None = None) -> None:
        """Answers in Slack and Discord, as `steerbot serve` does, until Ctrl-C."""
        _require_no_loop("serve")
        with suppress(KeyboardInterrupt):
            asyncio.run(self.aserve(busy_mode))

    async def aserve(self, busy_mode: BusyMode | None = None) -> None:
        env = environment() | ({f"{PREFIX}BUSY_MODE": busy_mode} if busy_mode else {})
        config = load_config(settings := load_settings(env), env)
        if self._persona.llm:  # so that it is the model that is checked at the start
            defaults = config.defaults.model_copy(update={"model": self._persona.llm, "agent": ""})
            config = config.model_copy(update={"defaults": defaults})
        assembly = Assembly(settings, config, env)
        await serve(assembly, lambda profile: self._persona.profile(profile, assembly))

    def _begin(
        self,
        prompt: str | None,
        loop: asyncio.AbstractEventLoop,
        on_event: Callable[[Event | None], object] | None = None,
    ) -> Turn:
        """With no `prompt`, an undo. `on_event` gets None after the last event."""
        if prompt is not None and not (prompt.strip() and len(prompt) <= MAX_MESSAGE_CHARS):
            raise SetupError(f"The task must have from 1 to {MAX_MESSAGE_CHARS:,} characters.")
        if self._home and self._home[0].pid != os.getpid():
            raise SetupError("This Agent has run in the parent process. Make a new one after the fork.")
        turn = Turn(
            background_loop("engine"), Caller(loop), self._mailbox, self._on_question, self._on_approval, on_event
        )
        if on_event:
            turn.ended.add_done_callback(lambda _: on_event(None))
        if not self._busy.acquire(blocking=False):
            raise SteerbotError("This Agent is already running. Use steer(), wait for it, or make another Agent.")
        self._turn, self._mailbox.wake = turn, turn.wake
        asyncio.run_coroutine_threadsafe(self._work(turn, prompt), turn.loop)
        return turn

    async def _work(self, turn: Turn, prompt: str | None) -> None:
        result: str | Exception
        try:
            host, thread = self._home = self._home or await self._settle()
            key = thread.state.ref.key
            host.listeners[key], host.adjusters[key] = turn.hear, lambda base: self._profile(base, host, turn)
            try:
                result = await (turn.undo(thread) if prompt is None else turn.run(thread, prompt))
            finally:
                del host.listeners[key], host.adjusters[key]
        except Exception as error:
            result = error
        self._turn = None
        self._busy.release()
        turn.ended.set_result(result)

    async def _settle(self) -> tuple[Host, LiveThread]:
        host = await Host.shared()
        if not self._persona.llm:
            host.assembly.require_model()
        thread = await host.new_thread()
        thread.policy = replace(thread.policy, max_waiting=sys.maxsize)  # the mailbox has refused what does not fit
        weakref.finalize(self, host.forget, thread).atexit = False
        return host, thread

    def _profile(self, base: Profile, host: Host, turn: Turn) -> Profile:
        workspace = replace(base.workspace, in_place=self._workspace, hidden=(*base.workspace.hidden, host.data_dir))
        profile = self._persona.profile(base, host.assembly, turn.caller, asks=self._on_question is not None)
        return replace(profile, workspace=workspace, before_step=turn.before_step)


def _require_no_loop(method: str) -> None:
    with suppress(RuntimeError):
        asyncio.get_running_loop()
        raise SetupError(f"{method}() would block the running event loop. Use a{method}() there.")


def _loop_for(method: str) -> asyncio.AbstractEventLoop:
    """For the async functions of a caller that has no loop. It is always the same, since their clients bind to it."""
    _require_no_loop(method)
    return background_loop("functions")


def _end(turn: Turn) -> None:
    if not turn.ended.done():
        turn.stop()
        turn.ended.result()


async def _aend(turn: Turn) -> None:
    if not turn.ended.done():
        turn.stop()
        await asyncio.wrap_future(turn.ended)
