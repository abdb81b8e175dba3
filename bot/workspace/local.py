"""A thread's files, and the sandbox in which its commands run. No process outlives its call or its run."""

import asyncio
import os
import shutil
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, ExitStack, asynccontextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from bot.concurrency import in_own_thread, uninterrupted
from bot.core.errors import SetupError
from bot.core.files import Loss, Restored
from bot.core.masking import Mask
from bot.workspace import changes, instructions, pages, protecting, saving, search, skills, streams
from bot.workspace.areas import TMP
from bot.workspace.base import (
    SEED,
    Changes,
    CommandResult,
    Confinement,
    FilePage,
    FileQuery,
    Found,
    MatchingLine,
    OversizedFile,
    PageRequest,
    Process,
    Skill,
    WorkspaceError,
    branch_of,
)
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.commands import Commands
from bot.workspace.description import describe
from bot.workspace.folder import Folder
from bot.workspace.gateway import Gateway, Push, RefReport
from bot.workspace.launcher import BASH_OR_SH, Launcher
from bot.workspace.output import Output
from bot.workspace.process import INHERITED, PIPED
from bot.workspace.push_reports import inspect_push
from bot.workspace.reach import Reach
from bot.workspace.reserve import require_room
from bot.workspace.residence import Residence
from bot.workspace.rights import Rights
from bot.workspace.sandbox import Mount
from bot.workspace.supply import Supply
from bot.workspace.survey import Survey
from bot.workspace.upstream import Upstream

T = TypeVar("T")


class LocalWorkspace:
    """A `Workspace` on the bot's own machine, or in the pod that its keeper runs in."""

    doubt = ""
    may_have_lost_files = False

    def __init__(self, launcher: Launcher, projects: Supply) -> None:
        self.spec = launcher.spec
        self.name = launcher.name
        self.confined = launcher.is_confined
        self.on_wait: Callable[[str], None] = lambda activity: None
        self.root = launcher.root
        self.inside = launcher.inside
        self.location = str(self.root)
        self.branch = branch_of(self.name)
        self.command_timeout = launcher.sandbox.settings.command_timeout
        self._launcher = launcher
        self._mask = launcher.mask
        self._residence = Residence(launcher, projects, branch=self.branch, folder=lambda: self.folder)
        self._commands = Commands(launcher, self._residence)
        has_upstream = self.confined and self.spec.project
        self._upstream = Upstream(launcher, projects, self._residence, branch=self.branch) if has_upstream else None

    @cached_property
    def folder(self) -> Folder:
        """Blocking, confined access to the files."""
        restrictions = self._launcher.restrictions
        may_hold_hidden = self.spec.in_place or self.spec.hidden
        folder = Folder(
            self.root,
            self.inside,
            hidden=restrictions.relative(restrictions.hidden()) if may_hold_hidden else (),
            protected=self._protected,
        )
        return folder if self.spec.in_place else replace(folder, require_room=partial(require_room, self.root))

    def _protected(self) -> tuple[str, ...]:
        restrictions = self._launcher.restrictions
        by_people = protecting.with_targets(Folder(self.root, self.inside), self.confinement.protected)
        return *restrictions.relative(restrictions.protected()), *by_people

    @property
    def confinement(self) -> Confinement:
        return self._launcher.confinement

    async def confine(self, confinement: Confinement) -> None:
        await self.end_sandbox()
        self._launcher.confinement = confinement

    @cached_property
    def _reach(self) -> Reach:
        tmp = self._launcher.layout.tmp
        has_own_tmp = self._launcher.sandbox.confined
        sandbox_tmp = Folder(tmp, TMP, require_room=partial(require_room, tmp)) if has_own_tmp else None
        return Reach(self.folder, sandbox_tmp, self.spec.skill_folders)

    @property
    def hidden(self) -> tuple[str, ...]:
        return self.folder.hidden

    @property
    def facts(self) -> Mapping[str, Any]:
        """Of its project's edition, once prepared."""
        return self._residence.facts

    @property
    def submodules(self) -> Sequence[str]:
        urls: Sequence[str] = self.facts.get("submodules", ())
        return urls

    def describe(self) -> str:
        notes = self.facts.get("notes", ())
        return describe(self, notes=notes, allowed_hosts=self._launcher.allowed_hosts, gateway=self._commands.gateway)

    async def prepare(self) -> None:
        await self._residence.prepare()

    async def instructions(self) -> str:
        if self.spec.project and not self._residence.is_made:
            return str(self.facts.get("instructions", ""))
        return await asyncio.to_thread(instructions.read_instructions, self.folder, self._mask)

    async def instructions_near(self, path: str) -> tuple[str, ...]:
        if "/" not in path:
            return ()
        return await self._read(lambda: instructions.instructions_near(self.folder, path, self._mask))

    async def skills(self) -> list[Skill]:
        def find() -> list[Skill]:
            if self.spec.project and not self._residence.is_made:
                found = list(skills.in_facts(self.facts))
            else:
                found = skills.project_skills(self.folder, self._mask)
            return skills.first_of_each_name([*found, *skills.operators_skills(self._reach.skills, self._mask)])

        return await asyncio.to_thread(find)

    async def loss(self) -> Loss | None:
        return None

    async def forget_loss(self) -> None:
        """Its files go only with the machine."""

    # Processes

    def one_sandbox(self, gateway: Gateway | None = None) -> AbstractAsyncContextManager[None]:
        return self._commands.sharing(gateway)

    def warm_up(self) -> None:
        self._commands.warm_up()

    async def end_sandbox(self, *, if_idle: bool = False) -> None:
        await self._commands.end_session(if_idle=if_idle)

    async def run(
        self, command: str, *, outside: bool = False, timeout: float | None = None, output: Output | None = None
    ) -> CommandResult:
        return await self._run(command, timeout or self.command_timeout, output or Output(), outside=outside)

    async def run_in_background(self, command: str, output: Output) -> CommandResult:
        return await self._run(command, None, output, outside=False)

    async def _run(self, command: str, timeout: float | None, output: Output, *, outside: bool) -> CommandResult:
        async with self._residence.in_use(changing=True):
            upstream = None if outside else self._upstream
            warning = await upstream.before_command(command, self._commands.gateway) if upstream else ""
            result = await self._commands.run(command, timeout, output, outside=outside)
        return replace(result, output=f"{warning}\n{result.output}") if warning else result

    @asynccontextmanager
    async def spawn(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str] | None = None,
        hosts: Sequence[str] = (),
        seed: Path | None = None,
        gateway: Gateway | None = None,
    ) -> AsyncIterator[Process]:
        mounts = []
        if seed is not None and await asyncio.to_thread(seed.is_dir):
            mounts.append(Mount(seed, target=SEED))
        rights = Rights(agent_home=True, env=env or {}, hosts=hosts, mounts=mounts, gateway=gateway)
        async with self._residence.in_use(changing=True):
            if self._upstream:
                await self._upstream.refresh_index()
            with ExitStack() as pipes:
                async with self._launcher.launch(argv, PIPED, rights) as launched:
                    yield await streams.connect(launched.child, launched.refused_hosts, pipes)

    async def shell(self) -> int:
        columns, rows = shutil.get_terminal_size()
        argv = ["/bin/sh", "-c", f'stty cols {columns} rows {rows} 2>/dev/null; exec "$@"', "sh", *BASH_OR_SH]
        rights = Rights(env={"TERM": os.environ.get("TERM", "dumb"), "EDITOR": "vi"}, terminal=os.isatty(0))
        async with self._residence.in_use(changing=True), self._launcher.launch(argv, INHERITED, rights) as launched:
            await launched.child.ended()
        return await launched.child.kill()

    async def reap(self) -> None:
        await self._launcher.sandbox.reap(self.name)
        if self.spec.in_place:
            await asyncio.to_thread(self._launcher.remove_placeholders)

    async def inspect_push(self, url: str, push: Push) -> list[RefReport]:
        layout = self._launcher.layout
        return await inspect_push(self.spec, self._mask, url, push, scratch=layout.base, upstream=layout.upstream)

    # Checkpoints

    async def checkpoint(self, label: str) -> None:
        residence = self._residence
        async with AsyncExitStack() as stack:
            try:
                await stack.enter_async_context(residence.in_use(changing=False))
            except WorkspaceError as error:
                raise SetupError(str(error)) from None
            await residence.with_checkpoints(lambda store: store.take(label, is_untouched=residence.is_untouched))

    async def has_checkpoint(self, label: str) -> bool:
        return await self._residence.with_checkpoints(lambda store: store.has(label))

    async def restore(self, label: str, *, backup: str) -> Restored:
        async with self._files(changing=True):
            return await uninterrupted(self._residence.with_checkpoints(lambda store: store.restore(label, backup)))

    async def changes(self) -> Changes:
        if not self._residence.is_made:
            return Changes()
        commits = ""
        base = None
        async with self._residence.in_use(changing=False):
            if self._upstream:
                base = await self._upstream.merge_base()
                commits = (await self._launcher.run(changes.LOG_OF_CHANGED_AGAIN, changes.MAX_SECONDS, Rights())).output
            found = await self._residence.with_checkpoints(lambda store: changes.find_changes(store, base, self._mask))
        return await asyncio.to_thread(changes.with_commits, found, commits, self._mask)

    # Files

    async def exists(self, path: str) -> bool:
        return await self._read(lambda: self._reach.folder_of(path).exists(path))

    async def size(self, path: str) -> int:
        return await self._read(lambda: self._reach.folder_of(path).size(path))

    async def read(self, path: str, limit: int) -> bytes:
        return await self._read(lambda: self._reach.folder_of(path).read(path, limit))

    async def read_page(self, path: str, request: PageRequest, mask: Mask) -> FilePage:
        def read() -> FilePage:
            with self._reach.folder_of(path).open(path) as file:
                return pages.read_page(file, path, request, mask)

        return await self._read(read)

    async def list_files(self, query: FileQuery) -> Found[str]:
        async with self._files(changing=False):
            return await in_own_thread(lambda: search.list_files(self._survey(query)))

    async def search(
        self, query: FileQuery, pattern: str, *, ignore_case: bool, mask: Mask
    ) -> Found[MatchingLine | OversizedFile]:
        async with self._files(changing=False):
            survey = await asyncio.to_thread(self._survey, query)
            return await search.search_files(survey, pattern, ignore_case=ignore_case, mask=mask)

    def _survey(self, query: FileQuery) -> Survey:
        files = self._reach.folder_of(query.path)
        shown_under = "" if files is self.folder else f"{files.inside}/"
        return Survey(files, query, deadline=time.monotonic() + query.max_seconds, shown_under=shown_under)

    async def write(self, path: str, data: bytes) -> None:
        await self._change(lambda: self._reach.folder_of(path, writing=True).write(path, data))

    async def edit(self, path: str, change: Callable[[bytes], bytes], limit: int) -> None:
        await self._change(lambda: self._reach.folder_of(path, writing=True).edit(path, change, limit))

    async def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        await self._change(lambda: self.folder.rewrite(path, change))

    async def save(self, name: str, data: bytes | BinaryIO) -> str:
        return await self._save(lambda store: saving.save_attachment(store, self._mask(name), data))

    async def save_output(self, name: str, data: bytes) -> str:
        return await self._save(lambda store: saving.save_output(store, self._mask(name), data))

    async def _read(self, work: Callable[[], T]) -> T:
        async with self._files(changing=False):
            return await asyncio.to_thread(work)

    async def _change(self, work: Callable[[], None]) -> None:
        async with self._files(changing=True):
            await uninterrupted(asyncio.to_thread(work))

    async def _save(self, work: Callable[[Checkpoints], str]) -> str:
        async with self._residence.in_use(changing=False):  # every checkpoint takes saved files into account
            return await self._residence.with_checkpoints(work)

    def _files(self, *, changing: bool) -> AbstractAsyncContextManager[None]:
        """A person's own folder can be used without running set-up there."""
        return nullcontext() if self.spec.in_place else self._residence.in_use(changing=changing)
