"""A sandbox in Podman or Docker.

A workspace's runs take turns in one warm container, so that a run's end can kill every process there.
A command with other rights, or one that finds the container busy, gets a container of its own for as long as it lasts.
"""

import csv
import io
import os
import secrets
import shlex
import tempfile
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from functools import partial

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.core.masking import Mask
from bot.workspace import cuts
from bot.workspace.base import WorkspaceError
from bot.workspace.lifeline import current_lifeline, lifeline_script
from bot.workspace.process import Child, Stdio, call, supervised
from bot.workspace.sandbox import Execution, Mount, Sandbox

DEFAULT_IMAGE = "docker.io/library/python:3"
LABEL = "steerbot.workspace"
MAX_ERROR_CHARS = 300

# As the first process it reaps orphans, and no command can kill it.
_IDLE = "while :; do sleep 86400 & wait; done"
_SET_VARIABLES = 'eval "$STEERBOT_ENV"; unset STEERBOT_ENV'
_RUN_THEN_KILL_ALL = f'{_SET_VARIABLES}; "$@"; code=$?; kill -9 -1 2>/dev/null; exit $code'
# Any other exit code may be the engine's own or a signal's, and then the script above did not reach its kill.
_ORDERLY_EXIT_CODES = (*range(125), 127)


class Container(Sandbox):
    stays_warm = True

    def __init__(self, settings: Settings, *, engine: str, user: str, mask: Mask) -> None:
        super().__init__(settings)
        self.name = engine
        self.image = settings.sandbox_image or DEFAULT_IMAGE
        self._user = user
        self._cwd = tempfile.gettempdir()  # Podman leaves a file named oom there when a container runs out of memory
        self._mask = mask
        self._remove_argv = [engine, "rm", "--force"]
        if engine == "podman":
            self._remove_argv += ["--time=0", "--ignore"]
        self._warm: dict[str, list[str]] = {}  # the options that each was started with, least recently used first
        self._busy: set[str] = set()

    @asynccontextmanager
    async def start(self, execution: Execution, stdio: Stdio) -> AsyncIterator[Child]:
        name = _warm_name(execution.workspace_name)
        is_shared = execution.ordinary and name not in self._busy
        if not is_shared:
            name += f"-{secrets.token_hex(4)}"

        def discard_unless_reusable(child: Child) -> bool:
            if is_shared and child.popen.returncode in ((0,) if execution.is_executor else _ORDERLY_EXIT_CODES):
                return False
            self._warm.pop(name, None)
            return True

        start = partial(Child, self._exec_argv(name, execution), _client_env(execution.env), stdio, cwd=self._cwd)
        removal = shlex.join([*self._remove_argv, name])
        self._busy.add(name)
        try:
            # An engine that is killed while it makes a container leaves processes that it no longer knows of.
            await uninterrupted(self._warm_up(name, self._run_options(execution)))
            lifeline = lifeline_script()
            async with supervised(
                start, cleanup=removal, needs_cleanup=discard_unless_reusable, lifeline=lifeline
            ) as child:
                yield child
            # Docker exits with 1 when someone has stopped or removed the container.
            may_be_gone = self.name == "docker" and child.popen.returncode == 1
            if may_be_gone and not await self._is_running(name):
                self._warm.pop(name, None)
        finally:
            self._busy.discard(name)
            if not is_shared and name in self._warm:
                del self._warm[name]
                await uninterrupted(self._remove(name))

    async def reap(self, workspace_name: str) -> None:
        self._warm.pop(_warm_name(workspace_name), None)
        code, output = await self._call_engine("ps", "--all", "--quiet", f"--filter=label={LABEL}={workspace_name}")
        if code:
            raise WorkspaceError(f"{self.name} cannot list containers: {output}")
        containers = [line for line in output.splitlines() if line.isalnum()]
        if containers:
            await self._remove(*containers)

    async def close(self) -> None:
        if self._warm:
            await self._remove(*self._warm)
            self._warm.clear()

    async def _call_engine(self, *arguments: str) -> tuple[int, str]:
        return await call(self.name, *arguments, cwd=self._cwd, mask=self._mask)

    async def _remove(self, *names: str) -> None:
        await call(*self._remove_argv, *names)

    async def _is_running(self, name: str) -> bool:
        code, _ = await self._call_engine("exec", name, "true")
        return code == 0

    async def _warm_up(self, name: str, options: list[str]) -> None:
        running_with = self._warm.pop(name, None)
        if running_with != options:
            await self._remove(name, *self._evict())
            code, output = await self._call_engine("run", "--detach", f"--name={name}", *options, "-c", _IDLE)
            if code:
                await self._remove(name)
                cause = cuts.tail(output, MAX_ERROR_CHARS, self._mask)
                raise WorkspaceError(f"Cannot start {self.image} in {self.name}: {cause}")
        self._warm[name] = options

    def _evict(self) -> list[str]:
        """Forgets enough idle containers to make room for one more, and returns their names."""
        idle = [name for name in self._warm if name not in self._busy]
        excess = max(0, len(self._warm) + 1 - min(self.settings.max_runs, self.most_idle))
        evicted = idle[:excess]
        for name in evicted:
            del self._warm[name]
        return evicted

    def _exec_argv(self, name: str, execution: Execution) -> list[str]:
        flags = ["--env=STEERBOT_ENV", f"--workdir={execution.cwd}"]
        if execution.is_executor or not execution.ordinary:
            flags.append("--interactive")
        if execution.terminal:
            flags.append("--tty")
        command = self.with_limits(execution, self._fallback_limits())
        script = f'{_SET_VARIABLES}; exec "$@"' if execution.is_executor else _RUN_THEN_KILL_ALL
        return [self.name, "exec", *flags, name, "/bin/sh", "-c", script, "sh", *command]

    def _fallback_limits(self) -> str:
        """A rootless engine that was given no cgroup ignores its options for limits."""
        megabytes = self.settings.sandbox_memory_mb
        memory_files = ("memory.max", "memory.limit_in_bytes")
        memory = _unless_cgroup_has("memory", memory_files, megabytes << 20, f"ulimit -d {megabytes << 10};")
        count = self.settings.sandbox_processes
        return memory + _unless_cgroup_has("pids", ("pids.max", "pids.max"), count, self.process_limit())

    def _run_options(self, execution: Execution) -> list[str]:
        memory = f"{self.settings.sandbox_memory_mb}m"
        options = [
            "--pull=never",
            "--read-only",
            "--cap-drop=ALL",
            "--security-opt=no-new-privileges",
            f"--memory={memory}",
            f"--memory-swap={memory}",
            f"--pids-limit={self.settings.sandbox_processes}",
            f"--label={LABEL}={execution.workspace_name}",
            "--log-driver=none",
            "--security-opt=label=disable",
            f"--user={self._user}",
        ]
        if execution.network != "engine":
            options.append(f"--network={execution.network}")
        if self.name == "podman":
            options.append("--http-proxy=false")
        options += map(_mount_option, execution.mounts)
        return [*options, "--entrypoint=/bin/sh", self.image]


def _warm_name(workspace_name: str) -> str:
    """A leader that has been replaced removes its containers, which must not be those of the next."""
    lifeline = current_lifeline()
    return f"{workspace_name}-{lifeline.id}" if lifeline else workspace_name


def _unless_cgroup_has(controller: str, files: tuple[str, str], value: int, limit: str) -> str:
    """Shell code. `files` hold the cgroup's own limit in its second version and its first."""
    read = f"read -r max </sys/fs/cgroup/{files[0]} || read -r max </sys/fs/cgroup/{controller}/{files[1]}"
    return f'{read}; [ "$max" = {value} ] || {limit}'


def _client_env(variables: Mapping[str, str]) -> dict[str, str]:
    """One variable carries them all: none shows in a command line, and none changes how the engine's client acts."""
    assignments = shlex.join(f"{name}={value}" for name, value in variables.items())
    return {**os.environ, "STEERBOT_ENV": f"export {assignments}"}


def _mount_option(mount: Mount) -> str:
    """Both engines read it as CSV, so a comma in a path must be quoted."""
    fields = ["type=bind", f"source={mount.source}", f"target={mount.place}"]
    if not mount.writable:
        fields.append("readonly")
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields)
    return f"--mount={line.getvalue()}"
