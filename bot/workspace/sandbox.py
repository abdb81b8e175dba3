"""What every sandbox does, and the one that confines nothing. What it starts is dead when the block ends."""

import asyncio
import secrets
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal, TypeAlias

import psutil

from bot.config.settings import Settings
from bot.workspace import handover
from bot.workspace.lifeline import lifeline_script
from bot.workspace.process import Child, Started, Stdio, call, supervised
from bot.workspace.toolchains import find_toolchains

Network: TypeAlias = Literal["none", "host", "engine"]  # the last is a container engine's private one
LIMIT_CHECK_INTERVAL = 0.1
MARK_VARIABLE = "STEERBOT_JOB"  # in the environment of a command's processes, so that strays can be found

# Gives a command a terminal of its own: with the caller's, it could type into the caller's shell.
_OWN_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


@dataclass(frozen=True, slots=True)
class Mount:
    source: Path
    writable: bool = False
    target: str = ""  # where it appears, if not at its own path

    @property
    def place(self) -> str:
        return self.target or str(self.source)


@dataclass(frozen=True, slots=True, kw_only=True)
class Execution:
    """A command, with all that the sandbox lets it have."""

    workspace_name: str
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    mounts: Sequence[Mount] = ()  # a later one covers an earlier one
    network: Network = "none"
    ordinary: bool = False  # it has the same rights as the workspace's other ordinary commands
    terminal: bool = False
    is_executor: bool = False  # it reaps and kills for itself, so no shell stands between it and the bot
    max_file_bytes: int | None = None


class Sandbox(ABC):
    name: str
    confined = True
    python = "python3"  # as a command finds it
    stays_warm = False  # it outlives the process that was started in it
    most_idle = 32  # runs that keep theirs between commands; further ones start it for each
    can_share = False  # whether that Python can run `executor.py`
    host_mounts: Sequence[Mount] = ()  # what every command sees of the host
    network_mounts: Sequence[Mount] = ()  # and what one with a network needs besides
    login_files: Sequence[Path] = ()  # to be covered wherever they would show

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.shared_count = 0  # of those that are alive, and that a run's commands share
        self.starting: AbstractAsyncContextManager[object] = nullcontext()  # held while one of those is built
        self.finding = ""
        self.remedy = ""  # for a better one that is installed and does not work

    @property
    def has_proxy(self) -> bool:
        """Whether the bot can be its commands' way to services."""
        return not self.confined or (self.can_share and handover.is_available())

    @abstractmethod
    def start(self, execution: Execution, stdio: Stdio) -> AbstractAsyncContextManager[Started]: ...

    async def reap(self, workspace_name: str) -> None:
        """Kill all that runs for a workspace."""
        await call("/bin/sh", "-c", kill_marked_script(f"{workspace_name}/"))

    async def close(self) -> None:  # noqa: B027
        """Let go of what is kept between commands."""

    def with_limits(self, execution: Execution, limits: str = "") -> list[str]:
        """`limits` is shell code that sets more of them."""
        if execution.max_file_bytes is not None:
            limits += f" ulimit -f {execution.max_file_bytes // 512};"
        return ["/bin/sh", "-c", f'{{ ulimit -c 0; {limits} }} 2>/dev/null; exec "$@"', "sh", *execution.argv]

    def process_limit(self) -> str:
        count = self.settings.sandbox_processes
        return f"ulimit -u {count} || ulimit -p {count};"  # bash says -u, and dash -p

    def passed_memory_limit(self, used_bytes: int) -> str:
        """Memory is counted as it is used, since sanitizers and runtimes map terabytes that they never touch."""
        megabytes = self.settings.sandbox_memory_mb
        if used_bytes > megabytes << 20:
            return f"it used more than {megabytes} MB of memory (STEERBOT_SANDBOX_MEMORY_MB)"
        return ""


class Unconfined(Sandbox):
    name = "none"
    confined = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self._env = find_toolchains().env

    @asynccontextmanager
    async def start(self, execution: Execution, stdio: Stdio) -> AsyncIterator[Child]:
        mark = new_mark(execution.workspace_name)
        env = {**self._env, **execution.env, MARK_VARIABLE: mark}
        # A limit on processes would count all that the user runs.
        argv = self.with_limits(execution)
        if execution.terminal:
            argv = with_own_terminal(argv)
        start = partial(Child, argv, env, stdio, cwd=execution.cwd)
        async with supervised(start, cleanup=kill_marked_script(mark), lifeline=lifeline_script()) as child:
            enforcing = asyncio.create_task(self._enforce_memory_limit(child))
            try:
                yield child
            finally:
                enforcing.cancel()

    async def _enforce_memory_limit(self, child: Child) -> None:
        while not child.kill_reason:
            await asyncio.sleep(LIMIT_CHECK_INTERVAL)
            used_bytes = await asyncio.to_thread(_private_bytes_of_tree, child.popen.pid)
            child.kill_reason = child.kill_reason or self.passed_memory_limit(used_bytes)
        child.send_kill()


def _private_bytes_of_tree(pid: int) -> int:
    total = 0
    with suppress(psutil.Error):
        leader = psutil.Process(pid)
        for process in (leader, *leader.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_info()
                total += memory.rss - getattr(memory, "shared", 0)
    return total


def with_own_terminal(argv: Sequence[str]) -> list[str]:
    return [sys.executable, "-I", "-c", _OWN_TERMINAL, *argv]


def new_mark(workspace_name: str) -> str:
    return f"{workspace_name}/{secrets.token_hex(8)}"


def kill_marked_script(prefix: str) -> str:
    """A shell script that kills every process whose mark begins with `prefix`, in whatever session it is."""
    wanted = shlex.quote(f"{MARK_VARIABLE}={prefix}")
    find = f"grep -lsF {wanted} /proc/[0-9]*/environ | cut -d/ -f3"
    return f'while pids=$({find}); [ -n "$pids" ]; do kill -9 $pids; done'
