"""What every sandbox does, and the one that confines nothing. A job's processes are dead when its block ends."""

import secrets
import shlex
import sys
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from bot.config.settings import Settings
from bot.workspace.process import Child, Stdio, call, supervised
from bot.workspace.toolchains import find_toolchains

MARK = "STEERBOT_JOB"  # in the environment of a job's processes, so that strays can be found

# Gives a job a terminal of its own: with the caller's, it could type into the caller's shell.
_OWN_TERMINAL = "import os, pty, sys; sys.exit(os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:])))"


@dataclass(frozen=True, slots=True)
class Mount:
    source: Path
    writable: bool = False
    target: str = ""  # where it appears, if not at its own path

    @property
    def place(self) -> str:
        return self.target or str(self.source)


@dataclass(frozen=True, slots=True)
class Job:
    name: str  # the workspace's
    argv: Sequence[str]
    cwd: str
    env: Mapping[str, str]
    mounts: Sequence[Mount] = ()  # a later one covers an earlier one
    network: bool = False
    ordinary: bool = False  # it has the same rights as the workspace's other ordinary jobs
    terminal: bool = False

    def on_host(self, argv: Sequence[str]) -> Sequence[str]:
        return [sys.executable, "-I", "-c", _OWN_TERMINAL, *argv] if self.terminal else argv


class Sandbox(ABC):
    name: str
    confined = True
    python = "python3"  # as a job finds it
    shown: Sequence[Mount] = ()  # what every job sees of the host
    secret: Sequence[Path] = ()  # to be covered wherever they would show

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.finding = ""

    @abstractmethod
    def start(self, job: Job, stdio: Stdio) -> AbstractAsyncContextManager[Child]: ...

    async def reap(self, name: str) -> None:
        """Kill all that runs for a workspace."""
        await call("/bin/sh", "-c", sweep(f"{name}/"))

    async def close(self) -> None:  # noqa: B027
        """Let go of what is kept between jobs."""

    def limited(self, argv: Sequence[str], *, processes: bool) -> list[str]:
        # The data limit, since runtimes reserve far more address space than they use. Bash says -u and dash -p.
        count = self.settings.sandbox_processes
        limits = f"ulimit -c 0; ulimit -d {self.settings.sandbox_memory_mb * 1024};"
        if processes:
            limits += f" ulimit -u {count} || ulimit -p {count};"
        return ["/bin/sh", "-c", f'{{ {limits} }} 2>/dev/null; exec "$@"', "sh", *argv]


class Unconfined(Sandbox):
    name = "none"
    confined = False

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        _, self._env = find_toolchains()

    @asynccontextmanager
    async def start(self, job: Job, stdio: Stdio) -> AsyncIterator[Child]:
        mark = f"{job.name}/{secrets.token_hex(8)}"
        env = {**self._env, **job.env, MARK: mark}
        # A limit on processes would count all that the user runs.
        argv = job.on_host(self.limited(job.argv, processes=False))
        async with supervised(lambda: Child(argv, env, stdio, cwd=job.cwd), sweep(mark)) as child:
            yield child


def sweep(mark: str) -> str:
    """A shell script that kills every process whose mark begins so, in whatever session it is."""
    find = f"grep -lsF {shlex.quote(f'{MARK}={mark}')} /proc/[0-9]*/environ | cut -d/ -f3"
    return f'while pids=$({find}); [ -n "$pids" ]; do kill -9 $pids; done'
