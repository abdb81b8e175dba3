"""A sandbox in Podman or Docker.

A workspace's ordinary jobs take turns in one warm container, so that a job's end can kill every process there. A job
with other rights, or one that finds the container busy, gets a container of its own for as long as it lasts.
"""

import csv
import io
import os
import secrets
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.workspace.base import WorkspaceError
from bot.workspace.process import Child, Stdio, call, supervised
from bot.workspace.sandbox import Job, Mount, Sandbox

DEFAULT_IMAGE = "docker.io/library/python:3"
LABEL = "steerbot.workspace"
_IDLE = "while :; do sleep 86400 & wait; done"  # as the first process it reaps orphans, and no job can kill it
_JOB = 'eval "$STEERBOT_ENV"; unset STEERBOT_ENV; "$@"; code=$?; kill -9 -1 2>/dev/null; exit $code'


class Container(Sandbox):
    def __init__(self, settings: Settings, engine: str) -> None:
        super().__init__(settings)
        self.name, self.image = engine, settings.sandbox_image or DEFAULT_IMAGE
        self._remove = [engine, "rm", "--force", *(["--time=0", "--ignore"] if engine == "podman" else [])]
        self._warm: dict[str, list[str]] = {}  # the options that each was started with, least recently used first
        self._busy: set[str] = set()

    @asynccontextmanager
    async def start(self, job: Job, stdio: Stdio) -> AsyncIterator[Child]:
        turn = job.ordinary and job.name not in self._busy
        name = job.name if turn else f"{job.name}-{secrets.token_hex(4)}"
        # One variable carries them all: none shows in a command line, and none changes how the engine's client acts.
        env = {**os.environ, "STEERBOT_ENV": "export " + shlex.join(f"{key}={value}" for key, value in job.env.items())}
        flags = ["--env=STEERBOT_ENV", f"--workdir={job.cwd}"]
        if not job.ordinary:
            flags.append("--interactive")
        if job.terminal:
            flags.append("--tty")
        argv = [self.name, "exec", *flags, name, "/bin/sh", "-c", _JOB, "sh", *self.limited(job.argv, processes=False)]

        def spent(child: Child) -> bool:
            # From 125 up the code may be the engine's own or a signal's, and then the job's last line did not run.
            if turn and child.popen.returncode in (*range(125), 127):
                return False
            self._warm.pop(name, None)
            return True

        self._busy.add(name)
        try:
            # An engine that is killed while it makes a container leaves processes that it no longer knows of.
            await uninterrupted(self._warm_up(name, self._options(job)))
            async with supervised(lambda: Child(argv, env, stdio), shlex.join([*self._remove, name]), spent) as child:
                yield child
            # Docker exits with 1 when someone has stopped or removed the container.
            if self.name == "docker" and child.popen.returncode == 1 and not await self._is_running(name):
                self._warm.pop(name, None)
        finally:
            self._busy.discard(name)
            if not turn and name in self._warm:
                del self._warm[name]
                await uninterrupted(call(*self._remove, name))

    async def reap(self, name: str) -> None:
        self._warm.pop(name, None)
        code, found = await call(self.name, "ps", "--all", "--quiet", f"--filter=label={LABEL}={name}")
        if code:
            raise WorkspaceError(f"{self.name} cannot list containers: {found}")
        if containers := [line for line in found.splitlines() if line.isalnum()]:
            await call(*self._remove, *containers)

    async def close(self) -> None:
        if self._warm:
            await call(*self._remove, *self._warm)
            self._warm.clear()

    async def _is_running(self, name: str) -> bool:
        code, _ = await call(self.name, "exec", name, "true")
        return code == 0

    async def _warm_up(self, name: str, options: list[str]) -> None:
        if self._warm.pop(name, None) != options:
            idle = [other for other in self._warm if other not in self._busy]
            evicted = idle[: max(0, len(self._warm) + 1 - self.settings.max_runs)]
            for other in evicted:
                del self._warm[other]
            await call(*self._remove, name, *evicted)
            code, output = await call(self.name, "run", "--detach", f"--name={name}", *options, "-c", _IDLE)
            if code:
                await call(*self._remove, name)
                raise WorkspaceError(f"Cannot start {self.image} in {self.name}: {output[-300:]}")
        self._warm[name] = options

    def _options(self, job: Job) -> list[str]:
        memory = f"{self.settings.sandbox_memory_mb}m"
        options = ["--pull=never", "--read-only", "--cap-drop=ALL", "--security-opt=no-new-privileges"]
        options += [f"--memory={memory}", f"--memory-swap={memory}", f"--pids-limit={self.settings.sandbox_processes}"]
        options += [f"--label={LABEL}={job.name}", f"--network={'host' if job.network else 'none'}"]
        options += ["--log-driver=none", "--security-opt=label=disable"]
        # Files must belong to the bot's user, which under Podman is the container's root.
        if self.name == "podman":
            options += ["--user=0:0", "--http-proxy=false"]
        else:
            options.append(f"--user={os.getuid()}:{os.getgid()}")
        return [*options, *map(_mount_option, job.mounts), "--entrypoint=/bin/sh", self.image]


def _mount_option(mount: Mount) -> str:
    """Both engines read it as CSV, so a comma in a path must be quoted."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.place}"]
    if not mount.writable:
        fields.append("readonly")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
