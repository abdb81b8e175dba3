"""A thread's files, and the sandbox in which its commands run. No process outlives the call that started it."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import cached_property
from pathlib import Path
from typing import BinaryIO, TypeVar
from weakref import WeakValueDictionary

from bot.concurrency import in_own_thread, uninterrupted
from bot.core.masking import Mask
from bot.core.rules.undo import Restored
from bot.workspace import changes, cuts, pages, project, proxy, saving, search, streams
from bot.workspace.areas import Areas
from bot.workspace.base import (
    MAX_OUTPUT_BYTES,
    MAX_SECRET_BYTES,
    SEED,
    Changes,
    CommandResult,
    FilePage,
    FileQuery,
    Found,
    MatchingLine,
    OversizedFile,
    PageRequest,
    Process,
    WorkspaceError,
    WorkspaceSpec,
)
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.folder import Folder
from bot.workspace.halting import Check, haltable
from bot.workspace.hosts import expand_hosts
from bot.workspace.launcher import Launcher, Rights
from bot.workspace.layout import Layout
from bot.workspace.process import CAPTURED, INHERITED, PIPED, CapturedOutput
from bot.workspace.restrictions import Restrictions
from bot.workspace.sandbox import Mount, Sandbox

T = TypeVar("T")

MAX_COMMAND_BYTES = 120_000  # Linux takes 128 KiB in one argument
MAX_INSTRUCTION_BYTES = 32_000
MAX_SETUP_ERROR_CHARS = 1500
SETUP_TIMEOUT = 1800
_BASH_OR_SH = ("/bin/sh", "-c", 'command -v bash >/dev/null && exec bash "$@"; exec sh "$@"', "sh")
_preparing: WeakValueDictionary[Layout, asyncio.Lock] = WeakValueDictionary()


class LocalWorkspace:
    """A `Workspace` on the bot's own machine."""

    def __init__(self, sandbox: Sandbox, spec: WorkspaceSpec, *, name: str, layout: Layout, mask: Mask) -> None:
        self.spec = spec
        self.name = name
        self.confined = sandbox.confined
        self.root = spec.in_place.resolve() if spec.in_place else layout.files
        self.inside = "/workspace" if sandbox.confined and not spec.in_place else str(self.root)
        self.location = str(self.root)
        self.branch = f"steerbot/{name.removeprefix('steerbot-')}"
        self.command_timeout = sandbox.settings.command_timeout
        self._allowed_hosts = sandbox.settings.allowed_hosts if proxy.is_available() else ()
        self._sandbox = sandbox
        self._layout = layout
        self._ready_file = layout.ready_file
        self._mask = mask
        self._restrictions = Restrictions(spec, root=self.root, data_dir=layout.data_dir)
        self._launcher = Launcher(
            sandbox=sandbox,
            spec=spec,
            restrictions=self._restrictions,
            layout=layout,
            name=name,
            root=self.root,
            inside=self.inside,
            allowed_hosts=self._allowed_hosts,
        )

    @cached_property
    def folder(self) -> Folder:
        """Blocking, confined access to the files."""
        restrictions = self._restrictions
        may_hold_hidden = self.spec.in_place or self.spec.hidden
        return Folder(
            self.root,
            self.inside,
            hidden=restrictions.relative(restrictions.hidden()) if may_hold_hidden else (),
            protected=lambda: restrictions.relative(restrictions.protected()),
        )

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
            sentences.append("There is no sandbox, so a person must approve every shell command.")
            return " ".join(sentences)
        hosts = ", ".join(expand_hosts(self._allowed_hosts))
        network = f"can reach only these hosts: {hosts}" if hosts else "have no network"
        sentences.append(f"Commands run in a sandbox, where the system's files are read-only, and {network}.")
        if self.spec.credentials:
            names = ", ".join(sorted(self.spec.credentials))
            sentences.append(f"With outside=true they get these variables: {names}.")
        return " ".join(sentences)

    async def instructions(self) -> str:
        try:
            data = await self.read("AGENTS.md", MAX_INSTRUCTION_BYTES + MAX_SECRET_BYTES)
        except WorkspaceError:
            return ""
        text = cuts.decode_head(data, MAX_INSTRUCTION_BYTES, self._mask).removeprefix("\ufeff").strip()
        if len(data) > MAX_INSTRUCTION_BYTES:
            text += "\n[Cut here. Read AGENTS.md for the rest.]"
        return text

    # Preparing

    async def prepare(self) -> None:
        if self._ready_file.exists():
            return
        async with _preparing.setdefault(self._layout, asyncio.Lock()):
            if self._ready_file.exists():
                return
            try:
                await uninterrupted(asyncio.to_thread(self._make_folders))
                if self.spec.project and not self.root.exists():
                    await project.clone(self.spec, self.root, branch=self.branch, mask=self._mask)
                if self.spec.setup:
                    await self._run_setup()
                await uninterrupted(asyncio.to_thread(self._ready_file.touch))
            except OSError as error:
                raise WorkspaceError(f"Cannot make the workspace: {error}. Check STEERBOT_DATA_DIR.") from None

    def _make_folders(self) -> None:
        self._layout.create(sandbox_name=self.name)
        if self.spec.in_place and not self.root.is_dir():
            raise WorkspaceError(f"{self.root} is not a folder. Name one that exists.")
        if not self.spec.project:  # a clone makes the folder itself, once it is whole
            self.root.mkdir(exist_ok=True)

    async def _run_setup(self) -> None:
        result = await self._run(self.spec.setup, SETUP_TIMEOUT, Rights(network=True))
        if result.exit_code:
            how = "ran out of time" if result.timed_out else f"failed with exit code {result.exit_code}"
            last_words = cuts.tail(result.output, MAX_SETUP_ERROR_CHARS, self._mask)
            raise WorkspaceError(f"The set-up command {how}. Correct it and ask again.\n{last_words}")

    # Processes

    async def run(self, command: str, *, outside: bool = False, timeout: float | None = None) -> CommandResult:
        await self.prepare()
        return await self._run(command, timeout or self.command_timeout, Rights(outside=outside))

    async def _run(self, command: str, timeout: float, rights: Rights) -> CommandResult:
        if len(command.encode(errors="replace")) > MAX_COMMAND_BYTES:
            raise WorkspaceError(f"A command may be {MAX_COMMAND_BYTES:,} bytes long. Write a script, and run that.")
        output = CapturedOutput(MAX_OUTPUT_BYTES)
        timed_out = False
        async with self._launcher.launch([*_BASH_OR_SH, "-c", command], CAPTURED, rights) as (child, refused_hosts):
            try:
                async with asyncio.timeout(timeout):
                    await output.collect(child)
            except TimeoutError:
                timed_out = True
        exit_code = await child.kill()
        text = await output.text(self._mask)
        if child.kill_reason:
            exit_code = exit_code or 1
            text += f"\n[Killed: {child.kill_reason}.]"
        return CommandResult(exit_code, text, timed_out=timed_out, refused_hosts=tuple(refused_hosts))

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        seed: Path | None = None,
    ) -> AsyncIterator[Process]:
        await self.prepare()
        mounts = []
        if seed is not None and await asyncio.to_thread(seed.is_dir):
            mounts.append(Mount(seed, target=SEED))
        rights = Rights(agent_home=True, env=env or {}, hosts=hosts, mounts=mounts)
        with ExitStack() as pipes:
            async with self._launcher.launch(argv, PIPED, rights) as (child, refused_hosts):
                yield await streams.connect(child, refused_hosts, pipes)

    async def shell(self) -> int:
        await self.prepare()
        columns, rows = shutil.get_terminal_size()
        argv = ["/bin/sh", "-c", f'stty cols {columns} rows {rows} 2>/dev/null; exec "$@"', "sh", *_BASH_OR_SH]
        rights = Rights(env={"TERM": os.environ.get("TERM", "dumb"), "EDITOR": "vi"}, terminal=os.isatty(0))
        async with self._launcher.launch(argv, INHERITED, rights) as (child, _):
            await child.ended()
        return await child.kill()

    async def reap(self) -> None:
        await self._sandbox.reap(self.name)
        if self.spec.in_place:
            await asyncio.to_thread(self._launcher.remove_placeholders)

    # Checkpoints

    async def checkpoint(self, label: str) -> None:
        await self.prepare()
        await self._with_checkpoints(lambda store: store.take(label))

    async def has_checkpoint(self, label: str) -> bool:
        return await self._with_checkpoints(lambda store: store.has(label))

    async def restore(self, label: str, *, backup: str) -> Restored:
        return await uninterrupted(self._with_checkpoints(lambda store: store.restore(label, backup)))

    async def changes(self) -> Changes:
        commits = ""
        if self.confined and self.spec.project and self._layout.checkpoints.exists():
            log = await self._run(changes.LOG_OF_CHANGED_AGAIN, changes.MAX_SECONDS, Rights())
            commits = log.output
        found = await self._with_checkpoints(lambda store: changes.find_changes(store, self._mask))
        return changes.with_commits(found, commits, self._mask)

    async def _with_checkpoints(self, work: Callable[[Checkpoints], T]) -> T:
        def locked(check: Check) -> T:
            areas = Areas.of(self.folder, home=self._layout.command_home, tmp=self._layout.tmp)
            with Checkpoints.open(areas, self._layout.checkpoints, check) as store:
                return work(store)

        return await haltable(locked)

    # Files

    async def exists(self, path: str) -> bool:
        return await asyncio.to_thread(self.folder.exists, path)

    async def size(self, path: str) -> int:
        return await asyncio.to_thread(self.folder.size, path)

    async def read(self, path: str, limit: int) -> bytes:
        return await asyncio.to_thread(self.folder.read, path, limit)

    async def read_page(self, path: str, request: PageRequest, mask: Mask) -> FilePage:
        return await asyncio.to_thread(pages.read_page, self.folder, path, request, mask)

    async def list_files(self, query: FileQuery) -> Found[str]:
        return await in_own_thread(lambda: search.list_files(self.folder, query))

    async def search(
        self, query: FileQuery, pattern: str, *, ignore_case: bool, mask: Mask
    ) -> Found[MatchingLine | OversizedFile]:
        return await in_own_thread(
            lambda: search.search_files(self.folder, query, pattern, ignore_case=ignore_case, mask=mask)
        )

    async def write(self, path: str, data: bytes) -> None:
        await uninterrupted(asyncio.to_thread(self.folder.write, path, data))

    async def edit(self, path: str, change: Callable[[bytes], bytes], limit: int) -> None:
        await uninterrupted(asyncio.to_thread(self.folder.edit, path, change, limit))

    async def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        await uninterrupted(asyncio.to_thread(self.folder.rewrite, path, change))

    async def save(self, name: str, data: bytes | BinaryIO) -> str:
        await self.prepare()
        return await self._with_checkpoints(lambda store: saving.save_attachment(store, self._mask(name), data))

    async def save_output(self, name: str, data: bytes) -> str:
        await self.prepare()
        return await self._with_checkpoints(lambda store: saving.save_output(store, self._mask(name), data))
