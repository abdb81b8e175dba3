"""The engine that a process's Agents share. It runs in a thread of its own, and its files go when the process does."""

import asyncio
import atexit
import itertools
import os
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from contextvars import Context
from functools import partial
from pathlib import Path
from uuid import uuid4

from bot.app.assembly import Assembly
from bot.chat.adapter import Adapter, Limits, Port, Refused, Sent
from bot.config.file import Config
from bot.config.secrets import names_a_secret
from bot.config.settings import PREFIX, export_env, load_settings, read_env
from bot.core.errors import SetupError
from bot.core.events import Record
from bot.core.inputs import ThreadRef
from bot.core.posts import Emoji, Post
from bot.core.state import Thread
from bot.engine.link import Link, LiveThread
from bot.engine.profile import Profile
from bot.store.database import AlreadyOwned, own
from bot.workspace.folder import remove_tree

_CLOSING_SECONDS = 5
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_hosts: dict[tuple[int, frozenset[tuple[str, str]]], "Host"] = {}
_starting = threading.Lock()


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        if (key := (os.getpid(), name)) not in _loops:  # a forked process has none of its parent's threads
            loop = _loops[key] = asyncio.new_event_loop()
            threading.Thread(target=loop.run_forever, name=f"steerbot-{name}", daemon=True).start()
        return _loops[key]


def environment() -> dict[str, str]:
    env = read_env()
    export_env(env)
    return env


class _InProcess(Adapter):
    """Callers read the journal's events, so a post has nowhere to go."""

    name, trusted, limits = "python", True, Limits(max_size=10**9, approve_hint="")

    async def run(self, port: Port) -> None:
        port.connected()

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        if post.kind == "card":
            raise Refused("Nobody would see it.")
        return Sent(key, time.time())

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None: ...

    async def react(self, message_id: str, emoji: Emoji) -> None: ...


class Host:
    """Everything but `data_dir` and `forget` belongs to the engine's loop."""

    link: Link

    def __init__(self, env: Mapping[str, str]) -> None:
        self.pid, self._loop = os.getpid(), asyncio.get_running_loop()
        settings = load_settings(env)
        self.data_dir, self._files, self._stack = settings.data_dir.absolute(), ExitStack(), AsyncExitStack()
        # The caller limits its own runs: with slots, Agents that are one another's tools could wait for ever.
        changes = {"data_dir": self._claim_folder(), "max_runs": 10**9, "retention_days": 0, "project": "", "agent": ""}
        self.assembly = Assembly(settings.model_copy(update=changes), Config(), env)
        self.adjusters: dict[str, Callable[[Profile], Profile]] = {}
        self.listeners: dict[str, Callable[[Thread, Sequence[Record]], None]] = {}
        self._opening = self._loop.create_task(self._open(), context=Context())
        atexit.register(self._close)

    @classmethod
    async def shared(cls) -> "Host":
        """One for each set of settings and secrets."""
        env = await asyncio.to_thread(environment)
        key = os.getpid(), frozenset(it for it in env.items() if it[0].startswith(PREFIX) or names_a_secret(it[0]))
        host = _hosts[key] = _hosts.get(key) or cls(env)
        try:
            await asyncio.shield(host._opening)
        except Exception:
            _hosts.pop(key, None)
            raise
        return host

    def _claim_folder(self) -> Path:
        """The first that no live process has, so that what a killed one left is cleared by the next."""
        for name in (f"python-{number}" for number in itertools.count(1)):
            try:
                with suppress(AlreadyOwned):
                    self._files.enter_context(own(self.data_dir, name))
                    break
            except OSError as error:
                raise SetupError(f"Cannot use {self.data_dir}: {error.strerror}. Set STEERBOT_DATA_DIR.") from None
        self._files.callback(remove_tree, self.data_dir / name)
        return self.data_dir / name

    async def _open(self) -> None:
        await asyncio.to_thread(remove_tree, self.assembly.settings.data_dir)
        engine = await self._stack.enter_async_context(self.assembly.engine())
        base = engine.profile_for
        engine.profile_for = lambda ref: self.adjusters[ref.key](base(ref))
        engine.listeners.append(self._hear)
        self.link = await self._stack.enter_async_context(Link.open(engine, _InProcess()))
        await self.link.adapter.run(self.link)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        if listener := self.listeners.get(thread.ref.key):
            listener(thread, records)

    async def new_thread(self) -> LiveThread:
        return await self.link.thread(ThreadRef(_InProcess.name, uuid4().hex, _InProcess.name, direct=True))

    def forget(self, thread: LiveThread) -> None:
        async def erase() -> None:
            await thread.until(lambda: thread.state.status != "live")
            remove_files = partial(self.link.engine.workspaces.remove, thread.state.ref.key)
            with suppress(RuntimeError):  # no thread starts in a process that is exiting, and then the folder goes
                await thread.erase_if_idle(remove_files, time.time())

        self._loop.call_soon_threadsafe(lambda: self.link.tasks.spawn(erase()))

    def _close(self) -> None:
        if self.pid == os.getpid():
            with self._files, suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._stack.aclose(), self._loop).result(_CLOSING_SECONDS)
