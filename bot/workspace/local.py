"""A thread's files, and the sandbox in which its commands run. No process outlives the call that started it."""

import asyncio
import os
import re
import secrets
import shutil
from collections.abc import AsyncIterator, Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import TypeVar
from weakref import WeakValueDictionary

from bot.concurrency import in_own_thread, uninterrupted
from bot.workspace import project
from bot.workspace.base import MAX_OUTPUT_BYTES, SAVED, SEED, Changes, CommandResult, WorkspaceError, WorkspaceSpec
from bot.workspace.changes import COMMITTED_ONLY, MAX_DIFF_CHARS, MAX_SECONDS, find_changes
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.folder import Folder
from bot.workspace.hosts import expand_hosts
from bot.workspace.launcher import Launcher
from bot.workspace.process import CAPTURED, PIPED, Child, collect
from bot.workspace.sandbox import Mount, Sandbox

T = TypeVar("T")

MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument
MAX_INSTRUCTION_BYTES = 32_000
SETUP_TIMEOUT = 1800
_BEST_SHELL = ("/bin/sh", "-c", 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"', "sh")
_preparing: WeakValueDictionary[Path, asyncio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class LocalProcess:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    refused_hosts: list[str]  # grows while it runs
    _child: Child

    async def wait(self) -> int:
        await self._child.ended()
        return await self._child.kill()


class LocalWorkspace:
    def __init__(self, sandbox: Sandbox, spec: WorkspaceSpec, name: str, state: Path) -> None:
        self.spec, self.name, self.confined = spec, name, sandbox.confined
        self.root = spec.in_place.resolve() if spec.in_place else state / "files"
        self.inside = "/workspace" if sandbox.confined and not spec.in_place else str(self.root)
        self.branch = f"steerbot/{name.removeprefix('steerbot-')}"
        self.command_timeout = sandbox.settings.command_timeout
        self.location = str(self.root)
        self._sandbox, self._state = sandbox, state
        self._launcher = Launcher(sandbox, spec, name, state, self.root, self.inside)

    @cached_property
    def folder(self) -> Folder:
        """Blocking, confined access to the files."""

        def relative(paths: Iterable[Path]) -> tuple[str, ...]:
            return tuple(str(path.relative_to(self.root)) for path in paths if path.is_relative_to(self.root))

        hidden = relative(self._launcher.hidden()) if self.spec.in_place or self.spec.hidden else ()
        return Folder(self.root, self.inside, hidden, lambda: relative(self._launcher.protected()))

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.folder.hidden

    def describe(self) -> str:
        sentences = [f"Your workspace is {self.inside}. Commands start there, and relative paths begin there."]
        if self.spec.in_place:
            sentences.append(
                "It is the person's own folder. You can commit, but not change git hooks or configuration."
            )
        elif self.spec.project:
            sentences.append("It is a clone of the project, on a branch of its own; `git push` needs outside=true.")
        if not self.confined:
            return " ".join([*sentences, "There is no sandbox, so a person must approve every shell command."])
        hosts = ", ".join(expand_hosts(self._sandbox.settings.allowed_hosts))
        network = f"can reach only these hosts: {hosts}" if hosts else "have no network"
        sentences.append(f"Commands run in a sandbox, where the system's files are read-only, and {network}.")
        if self.spec.credentials:
            sentences.append(f"With outside=true they get these variables: {', '.join(sorted(self.spec.credentials))}.")
        return " ".join(sentences)

    async def prepare(self) -> None:
        ready = self._state / "ready"
        if ready.exists():
            return
        async with _preparing.setdefault(self._state, asyncio.Lock()):
            if ready.exists():
                return
            try:
                await uninterrupted(asyncio.to_thread(self._launcher.lay_out))
                if self.spec.in_place and not self.root.is_dir():
                    raise WorkspaceError(f"{self.root} is not a folder. Name one that exists.")
                if self.spec.project and not self.root.exists():
                    await project.clone(self.spec, self.root, self.branch)
                self.root.mkdir(exist_ok=True)
                if self.spec.setup:
                    result = await self._run(self.spec.setup, SETUP_TIMEOUT, network=True)
                    if result.exit_code:
                        how = "ran out of time" if result.timed_out else f"failed with exit code {result.exit_code}"
                        raise WorkspaceError(
                            f"The set-up command {how}. Correct it and ask again.\n{result.output[-1500:]}"
                        )
                ready.touch()
            except OSError as error:
                raise WorkspaceError(f"Cannot make the workspace: {error}. Check STEERBOT_DATA_DIR.") from None

    async def instructions(self) -> str:
        try:
            data = await self.read("AGENTS.md", MAX_INSTRUCTION_BYTES + 1)
        except WorkspaceError:
            return ""
        text = data[:MAX_INSTRUCTION_BYTES].decode("utf-8-sig", errors="replace").strip()
        return text if len(data) <= MAX_INSTRUCTION_BYTES else f"{text}\n[Cut here. Read AGENTS.md for the rest.]"

    async def run(self, command: str, *, outside: bool = False, timeout: float | None = None) -> CommandResult:
        await self.prepare()
        return await self._run(command, timeout or self.command_timeout, outside=outside)

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        seed: Path | None = None,
    ) -> AsyncIterator[LocalProcess]:
        """A long-lived process, with a lasting home that the workspace's commands cannot see."""
        await self.prepare()
        loop = asyncio.get_running_loop()
        mounts = []
        if seed is not None and await asyncio.to_thread(Path.is_dir, seed):
            mounts.append(Mount(seed, target=SEED))
        with ExitStack() as stack:
            launch = self._launcher.launch(argv, PIPED, home="agent", env=env, hosts=hosts, mounts=mounts)
            async with launch as (child, refused):
                stdout, stderr = asyncio.StreamReader(MAX_OUTPUT_BYTES), asyncio.StreamReader(MAX_OUTPUT_BYTES)
                for reader, pipe in ((stdout, child.popen.stdout), (stderr, child.popen.stderr)):
                    incoming, _ = await loop.connect_read_pipe(partial(asyncio.StreamReaderProtocol, reader), pipe)
                    stack.callback(incoming.close)
                flow = asyncio.StreamReaderProtocol(asyncio.StreamReader())
                outgoing, _ = await loop.connect_write_pipe(lambda: flow, child.popen.stdin)
                stack.callback(outgoing.close)
                yield LocalProcess(asyncio.StreamWriter(outgoing, flow, None, loop), stdout, stderr, refused, child)

    async def shell(self) -> int:
        """An interactive shell on the caller's terminal."""
        await self.prepare()
        (columns, rows), terminal = shutil.get_terminal_size(), os.isatty(0)
        argv = ["/bin/sh", "-c", f'stty cols {columns} rows {rows} 2>/dev/null; exec "$@"', "sh", *_BEST_SHELL]
        env = {"TERM": os.environ.get("TERM", "dumb")}
        async with self._launcher.launch(argv, (None, None, None), env=env, terminal=terminal) as (child, _):
            await child.ended()
        return await child.kill()

    async def reap(self) -> None:
        await self._sandbox.reap(self.name)
        if self.spec.in_place:
            await asyncio.to_thread(self._launcher.tidy)

    async def checkpoint(self, label: str) -> None:
        await self.prepare()
        await self._with_checkpoints(lambda store: store.take(label))

    async def has_checkpoint(self, label: str) -> bool:
        return await self._with_checkpoints(lambda store: store.has(label))

    async def restore(self, label: str, *, backup: str) -> bool:
        """Whether there was anything to undo."""
        return await uninterrupted(self._with_checkpoints(lambda store: store.restore(label, backup)))

    async def changes(self) -> Changes:
        """What differs from the first checkpoint."""
        commits = ""
        if self.confined and self.spec.project and (self._state / "checkpoints").exists():
            commits = (await self._run(COMMITTED_ONLY, MAX_SECONDS)).output[: MAX_DIFF_CHARS // 4]
        found = await self._with_checkpoints(find_changes)
        if not commits:
            return found
        note = "Some unpushed commits differ from the files as they are now."
        return Changes(f"{found.summary}\n{note}".strip(), f"{found.diff}[{note}]\n{commits}")

    async def save(self, name: str, data: bytes) -> str:
        await self.prepare()
        plain = re.sub(r"[^\w.-]+", "_", re.split(r"[/\\]", name)[-1]).encode()[-120:].decode(errors="ignore")
        path = f"{SAVED}/{secrets.token_hex(4)}-{plain.lstrip('.') or 'file'}"

        def store() -> None:
            if (folder := self.root / SAVED).is_symlink() or folder.is_file():
                folder.unlink(missing_ok=True)
            self.folder.write(f"{SAVED}/.gitignore", b"*\n")
            self.folder.write(path, data)

        await uninterrupted(asyncio.to_thread(store))
        return path

    async def read(self, path: str, limit: int) -> bytes:
        """A file's first `limit` bytes."""
        return await asyncio.to_thread(self.folder.read, path, limit)

    async def write(self, path: str, data: bytes) -> None:
        await uninterrupted(asyncio.to_thread(self.folder.write, path, data))

    async def exists(self, path: str) -> bool:
        return await asyncio.to_thread(self.folder.exists, path)

    async def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        await uninterrupted(asyncio.to_thread(self.folder.rewrite, path, change))

    async def _run(
        self, command: str, timeout: float, *, network: bool = False, outside: bool = False
    ) -> CommandResult:
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise WorkspaceError(f"A command may be {MAX_COMMAND_BYTES:,} bytes long. Write a script, and run that.")
        output, timed_out = bytearray(), False
        launch = self._launcher.launch([*_BEST_SHELL, "-c", command], CAPTURED, network=network, outside=outside)
        async with launch as (child, refused):
            try:
                async with asyncio.timeout(timeout):
                    await collect(child, output, MAX_OUTPUT_BYTES)
            except TimeoutError:
                timed_out = True
        code, text = await child.kill(), output.decode(errors="replace")
        if child.breach:
            code, text = code or 1, f"{text}\n[Killed: {child.breach}.]"
        return CommandResult(code, text, timed_out, tuple(refused))

    async def _with_checkpoints(self, work: Callable[[Checkpoints], T]) -> T:
        def locked() -> T:
            with Checkpoints.open(self.folder, self._state / "checkpoints") as store:
                return work(store)

        return await in_own_thread(locked)
