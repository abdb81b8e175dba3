"""A sandbox of Linux namespaces, made anew each time. When its first process dies, the kernel kills the rest."""

import asyncio
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

import psutil

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.workspace import toolchains
from bot.workspace.descriptors import FILES_A_RUN, file_limit
from bot.workspace.lifeline import lifeline_script
from bot.workspace.process import DEATH_TIMEOUT, Child, Stdio, dead, group_members, supervised
from bot.workspace.sandbox import (
    LIMIT_CHECK_INTERVAL,
    MARK_VARIABLE,
    Execution,
    Mount,
    Sandbox,
    kill_marked_script,
    new_mark,
    with_own_terminal,
)

_MEMORY_FOR_EACH_IDLE = 24 << 20  # so that, at 4 MB each, they take a sixth of it at most


class _InfoPipe:
    """Where bubblewrap reports the sandbox's first process, before it lets that process run anything."""

    def __init__(self, pipe: BinaryIO) -> None:
        self._pipe = pipe
        self._received = b""

    def first_pid(self) -> int | None:
        self._received += self._pipe.read() or b""
        match = re.search(rb'"child-pid": (\d+)', self._received)
        return int(match[1]) if match else None


class Bubblewrap(Sandbox):
    name = "bubblewrap"
    python = str(Path(sys.executable).resolve())

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.most_idle = min(psutil.virtual_memory().total // _MEMORY_FOR_EACH_IDLE, file_limit() // FILES_A_RUN)
        # Building one is all computation, so more at once would only take the cores from the event loop.
        self.starting = asyncio.Semaphore(psutil.cpu_count() or 1)
        installed = toolchains.find_toolchains()
        system = [path for path in toolchains.SYSTEM if path.exists()]
        links = [path for path in system if path.is_symlink()]
        etc = [path for name in toolchains.ETC for path in Path("/etc").glob(name) if path.exists()]
        self.host_mounts = [Mount(path) for path in (*system, *etc, *installed.paths) if path not in links]
        for_network = (Path("/etc", name) for name in toolchains.NETWORK_ETC if name != "resolv.conf")
        self.network_mounts = [Mount(path) for path in for_network if path.exists()]
        self.login_files = toolchains.find_login_files(installed.paths)
        self._env = installed.env
        # No --new-session: a child has a session of its own already, and there one signal reaches it from the start.
        self._base_argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        self._base_argv += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
        for link in links:
            self._base_argv += ["--symlink", str(link.readlink()), str(link)]

    @asynccontextmanager
    async def start(self, execution: Execution, stdio: Stdio) -> AsyncIterator[Child]:
        mark = new_mark(execution.workspace_name)
        # Variables travel in the environment, since every user of the host can read a command line.
        env = {**self._env, **execution.env, MARK_VARIABLE: mark}
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        async with AsyncExitStack() as stack:
            info = _InfoPipe(stack.enter_context(os.fdopen(reading, "rb", buffering=0)))
            try:
                start = partial(Child, self._argv(execution, info_descriptor=writing), env, stdio, pass_fds=[writing])
                # The cleanup is only for a bot that dies before the sandbox is built and --die-with-parent takes hold.
                supervision = supervised(
                    start, cleanup=kill_marked_script(mark), needs_cleanup=lambda _: False, lifeline=lifeline_script()
                )
                child = await stack.enter_async_context(supervision)
            finally:
                os.close(writing)
            enforcing = asyncio.create_task(self._enforce_limits(child, info))
            try:
                yield child
            finally:
                child.send_kill()
                enforcing.cancel()
                await uninterrupted(_end(child, info))

    def _argv(self, execution: Execution, *, info_descriptor: int) -> list[str]:
        argv = [*self._base_argv, "--chdir", execution.cwd]
        if execution.is_executor:
            argv.append("--as-pid-1")  # which no command can signal
        if execution.network == "host":
            argv.append("--share-net")
            for name in toolchains.NETWORK_ETC:
                argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
        for mount in execution.mounts:
            argv += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.place]
            if mount.place == "/tmp":  # files in memory would escape the memory limit
                argv += ["--bind", str(mount.source), "/dev/shm"]
        argv += ["--remount-ro", "/", "--remount-ro", "/dev", "--info-fd", str(info_descriptor)]
        argv += ["--", *self.with_limits(execution, self.process_limit())]
        return with_own_terminal(argv) if execution.terminal else argv

    async def _enforce_limits(self, child: Child, info: _InfoPipe) -> None:
        """There is no cgroup, and the kernel's limit on processes spares root, so both are counted here."""
        while not child.kill_reason:
            await child.is_working.wait()
            await asyncio.sleep(LIMIT_CHECK_INTERVAL)
            first_pid = info.first_pid()
            if first_pid and not child.kill_reason:
                child.kill_reason = self._passed_limit(first_pid)
        child.send_kill()

    def _passed_limit(self, first_pid: int) -> str:
        """Which limit the sandbox is over, in words, if any."""
        max_processes = self.settings.sandbox_processes
        processes = _processes_inside(first_pid)
        if len(processes) > max_processes:
            return f"it ran more than {max_processes} processes (STEERBOT_SANDBOX_PROCESSES)"
        return self.passed_memory_limit(sum(map(_private_bytes, processes)))


async def _end(child: Child, info: _InfoPipe) -> None:
    await child.kill()
    first_pid = info.first_pid()
    # Killed in its first moment, bubblewrap may have forked a process that it never reported.
    dying = [first_pid] if first_pid else group_members(child.popen.pid)
    for pid in dying:
        async with asyncio.timeout(DEATH_TIMEOUT):
            await dead(pid)


def _processes_inside(first_pid: int) -> list[str]:
    """Their folders in the sandbox's own /proc. As paths, they would take several times as long."""
    proc = f"/proc/{first_pid}/root/proc"
    try:
        if Path(proc, "self").exists():  # still the host's /proc: the sandbox is being built
            return []
        return [f"{proc}/{name}" for name in os.listdir(proc) if name.isdigit()]  # noqa: PTH208
    except OSError:
        return []


def _private_bytes(process: str) -> int:
    with suppress(OSError), open(f"{process}/statm", "rb", buffering=0) as file:  # noqa: PTH123
        _, resident_pages, shared_pages, *_ = file.read().split()
        return (int(resident_pages) - int(shared_pages)) * os.sysconf("SC_PAGE_SIZE")
    return 0
