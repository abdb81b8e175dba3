"""A sandbox of Linux namespaces, made anew for each job. When its first process dies, the kernel kills the rest."""

import asyncio
import os
import re
import secrets
import shutil
import sys
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.workspace import toolchains
from bot.workspace.process import DEATH_TIMEOUT, Child, Stdio, dead, group, supervised
from bot.workspace.sandbox import MARK, Job, Mount, Sandbox, sweep

CENSUS_INTERVAL = 0.1


class Bubblewrap(Sandbox):
    name = "bubblewrap"
    python = str(Path(sys.executable).resolve())

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        tools, self._env = toolchains.find_toolchains()
        system = [path for path in toolchains.SYSTEM if path.exists()]
        etc = [path for name in toolchains.ETC for path in Path("/etc").glob(name) if path.exists()]
        self.shown = [Mount(path) for path in (*system, *etc, *tools) if not (path in system and path.is_symlink())]
        self.secret = toolchains.find_secrets(tools)
        # No --new-session: the job is in a session of its own already, and there one signal reaches it from the start.
        self._base = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
        self._base += ["--proc", "/proc", "--ro-bind", "/proc/sys", "/proc/sys", "--dev", "/dev"]
        for link in filter(Path.is_symlink, system):
            self._base += ["--symlink", str(link.readlink()), str(link)]

    @asynccontextmanager
    async def start(self, job: Job, stdio: Stdio) -> AsyncIterator[Child]:
        argv = [*self._base, "--chdir", job.cwd]
        if job.network:
            argv.append("--share-net")
            for name in toolchains.NETWORK_ETC:
                argv += ["--ro-bind-try", f"/etc/{name}", f"/etc/{name}"]
        for mount in job.mounts:
            argv += ["--bind" if mount.writable else "--ro-bind", str(mount.source), mount.place]
            if mount.place == "/tmp":  # files in memory would escape the memory limit
                argv += ["--bind", str(mount.source), "/dev/shm"]
        reading, writing = os.pipe()
        os.set_blocking(reading, False)
        argv += ["--remount-ro", "/", "--remount-ro", "/dev", "--info-fd", str(writing)]
        argv += ["--", *self.limited(job.argv, processes=True)]
        # Variables travel in the environment, since every user of the host can read a command line.
        mark = f"{job.name}/{secrets.token_hex(8)}"
        env = {**self._env, **job.env, MARK: mark}
        async with AsyncExitStack() as stack:
            pipe = stack.enter_context(os.fdopen(reading, "rb", buffering=0))
            try:
                # --die-with-parent takes hold only once the sandbox is built, and the bot may die before that.
                launch = partial(Child, job.on_host(argv), env, stdio, pass_fds=[writing])
                child = await stack.enter_async_context(supervised(launch, sweep(mark), needed=lambda _: False))
            finally:
                os.close(writing)
            report = bytearray()

            def first_process() -> int | None:
                """Bubblewrap reports it before letting it run anything."""
                report.extend(pipe.read() or b"")
                return int(found[1]) if (found := re.search(rb'"child-pid": (\d+)', report)) else None

            async def watch() -> None:
                while not child.breach:
                    await asyncio.sleep(CENSUS_INTERVAL)
                    if pid := first_process():
                        child.breach = child.breach or self._breach(pid)
                child.signal()

            async def end() -> None:
                await child.kill()
                # Killed in its first moment, bubblewrap may have forked a process that it never reported.
                for pid in [first] if (first := first_process()) else group(child.popen.pid):
                    async with asyncio.timeout(DEATH_TIMEOUT):
                        await dead(pid)

            watcher = asyncio.create_task(watch())
            try:
                yield child
            finally:
                child.signal()
                watcher.cancel()
                await uninterrupted(end())

    def _breach(self, first: int) -> str:
        """The kernel's limits spare root, and bound memory only process by process, so the job is counted too."""
        pages, proc = 0, Path(f"/proc/{first}/root/proc")
        with suppress(OSError):
            if (proc / "self").exists():  # still the host's /proc: the sandbox is being built
                return ""
            pids = [name for name in os.listdir(proc) if name.isdigit()]  # noqa: PTH208
            if len(pids) > self.settings.sandbox_processes:
                return f"it ran more than {self.settings.sandbox_processes} processes (STEERBOT_SANDBOX_PROCESSES)"
            for pid in pids:
                with suppress(OSError):
                    _, resident, shared, *_ = (proc / pid / "statm").read_bytes().split()
                    pages += int(resident) - int(shared)
        if pages * os.sysconf("SC_PAGE_SIZE") > self.settings.sandbox_memory_mb << 20:
            return f"it used more than {self.settings.sandbox_memory_mb} MB of memory (STEERBOT_SANDBOX_MEMORY_MB)"
        return ""
