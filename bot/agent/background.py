"""The engine that a process's Agents share. It runs in a thread of its own, and its files go when the process does."""

import asyncio
import atexit
import itertools
import os
import sys
import threading
import time
from collections.abc import Mapping
from contextlib import AsyncExitStack, ExitStack, suppress
from contextvars import Context
from dataclasses import replace
from pathlib import Path
from uuid import uuid4

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.app.resolver import Program
from bot.chat.adapter import Adapter, Limits, Port, Refused, Sent
from bot.concurrency import DaemonPool, Tasks
from bot.config.file import Config
from bot.config.secrets import names_a_secret
from bot.config.settings import PREFIX, export_env, load_settings, read_env
from bot.core.errors import SetupError
from bot.core.inputs import ThreadRef
from bot.core.posts import Emoji, Post
from bot.engine.handle import ThreadHandle
from bot.store import locks
from bot.store.journal import AlreadyOwned
from bot.workspace.folder import remove_tree

CHANNEL = "python"
_CLOSING_SECONDS = 5
_POOL_SIZE = 32
_OWN_SETTINGS = {
    "max_runs": 10**9,  # with slots, Agents that are one another's tools could wait for ever
    "retention_days": 0,
    "shutdown_seconds": 0,
    "project": "",
    "agent": "",
    "database_url": None,  # an Agent's threads end with its process
}
# Each key begins with the process's id, since a forked process has none of its parent's threads.
_loops: dict[tuple[int, str], asyncio.AbstractEventLoop] = {}
_engines: dict[tuple[int, frozenset[tuple[str, str]]], "BackgroundEngine"] = {}
_starting = threading.Lock()


def outlast_main_thread(loop: asyncio.AbstractEventLoop, name: str) -> None:
    loop.set_default_executor(DaemonPool(_POOL_SIZE, f"steerbot-{name}-pool"))


def background_loop(name: str) -> asyncio.AbstractEventLoop:
    key = os.getpid(), name
    with _starting:
        if key not in _loops:
            loop = asyncio.new_event_loop()
            outlast_main_thread(loop, name)
            threading.Thread(target=loop.run_forever, name=f"steerbot-{name}", daemon=True).start()
            _loops[key] = loop
        return _loops[key]


def environment() -> dict[str, str]:
    env = read_env()
    export_env(env)
    return env


class _InProcess(Adapter):
    """Callers read the journal's events, so a post has nowhere to go."""

    name = "python"
    trusted = True
    limits = Limits(max_size=10**9, approve_hint="", streams=True)

    async def run(self, port: Port) -> None:
        port.connected()

    async def send(self, thread: ThreadRef, post: Post, key: str) -> Sent:
        if post.kind == "card":
            raise Refused("Nobody would see it.")
        return Sent(key, time.time())

    async def edit(self, thread: ThreadRef, message_id: str, post: Post) -> None: ...

    async def react(self, message_id: str, emoji: Emoji) -> None: ...


class BackgroundEngine:
    """Everything but `pid` and `forget` belongs to the engine's loop."""

    def __init__(self, env: Mapping[str, str]) -> None:
        settings = load_settings(env)
        self.pid = os.getpid()
        self.program = Program(hidden=(settings.data_dir.absolute(),))
        self._loop = asyncio.get_running_loop()
        self._files = ExitStack()
        self._parts = AsyncExitStack()
        self._erasing = Tasks()
        own_folder = self._claim_folder(settings.data_dir.absolute())
        settings = settings.model_copy(update={**_OWN_SETTINGS, "data_dir": own_folder})
        self.configuration = Configuration(settings, Config(), env)
        self._opening = self._loop.create_task(self._open(), context=Context())
        atexit.register(self._close)

    @classmethod
    async def shared(cls) -> "BackgroundEngine":
        """One for each set of settings and secrets."""
        env = await asyncio.to_thread(environment)
        variables = frozenset((name, env[name]) for name in env if name.startswith(PREFIX) or names_a_secret(name))
        key = os.getpid(), variables
        if key not in _engines:
            _engines[key] = cls(env)
        engine = _engines[key]
        try:
            await asyncio.shield(engine._opening)
        except Exception:
            _engines.pop(key, None)
            raise
        return engine

    def _claim_folder(self, data_dir: Path) -> Path:
        """The first that no live process has, so that what a killed one left is cleared by the next."""
        for name in (f"python-{number}" for number in itertools.count(1)):
            try:
                with suppress(AlreadyOwned):
                    self._files.enter_context(locks.own(data_dir, name))
                    break
            except OSError as error:
                raise SetupError(f"Cannot use {data_dir}: {error.strerror}. Set STEERBOT_DATA_DIR.") from None
        self._files.callback(remove_tree, data_dir / name)
        return data_dir / name

    async def _open(self) -> Host:
        await asyncio.to_thread(remove_tree, self.configuration.settings.data_dir)
        host = await self._parts.enter_async_context(Host.open(self.configuration, self.program, temporary=True))
        adapter = _InProcess()
        # An Agent's mailbox has already refused the steers that do not fit.
        policy = replace(self.configuration.policy_for(adapter), max_waiting=sys.maxsize)
        connection = await self._parts.enter_async_context(host.engine.attach(adapter, policy))
        await connection.run()
        self._parts.push_async_callback(self._erasing.close)
        return host

    async def new_thread(self) -> ThreadHandle:
        host = self._opening.result()
        return await host.engine.thread(ThreadRef(_InProcess.name, uuid4().hex, CHANNEL, direct=True))

    def forget(self, thread: ThreadHandle) -> None:
        self._loop.call_soon_threadsafe(lambda: self._erasing.spawn(self._erase(thread)))

    async def _erase(self, thread: ThreadHandle) -> None:
        await thread.wait_until_idle()
        with suppress(RuntimeError):  # no thread starts in a process that is exiting, and then the folder goes
            await self._opening.result().engine.erase(thread.ref)

    def _close(self) -> None:
        if self.pid == os.getpid():
            with self._files, suppress(TimeoutError):
                asyncio.run_coroutine_threadsafe(self._parts.aclose(), self._loop).result(_CLOSING_SECONDS)
