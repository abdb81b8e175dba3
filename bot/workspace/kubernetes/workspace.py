"""A `Workspace` in a pod. A run begins without one, and has one from when a tool first needs the files."""

import asyncio
import itertools
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from bot.concurrency import Tasks, in_own_thread, uninterrupted
from bot.core.errors import SetupError, SteerbotError
from bot.core.files import Loss, Restored
from bot.core.masking import Mask
from bot.workspace import skills
from bot.workspace.base import (
    INSIDE,
    Changes,
    CommandResult,
    Confinement,
    FilePage,
    FileQuery,
    FilesLost,
    Found,
    MatchingLine,
    OversizedFile,
    PageRequest,
    Process,
    SandboxLost,
    Skill,
    WorkspaceError,
    WorkspaceSpec,
    branch_of,
    check_command,
)
from bot.workspace.description import describe
from bot.workspace.gateway import Gateway, Push, RefReport
from bot.workspace.kubernetes import shipping
from bot.workspace.kubernetes.contract import OUTSIDE, SILENCE_SECONDS, Note, Role
from bot.workspace.kubernetes.link import unpack
from bot.workspace.kubernetes.processes import Processes
from bot.workspace.kubernetes.site import Site
from bot.workspace.kubernetes.tenant import ThreadTenant
from bot.workspace.output import Output
from bot.workspace.reach import skill_folders
from bot.workspace.rights import Rights

_PIECE_BYTES = 2**20
_DOUBT = (
    "This thread's pod does not answer, so I cannot confirm that its commands are dead. They have lost the network and "
    f"all services, and if the pod is still running, it kills them within {SILENCE_SECONDS} s."
)


class PodWorkspace:
    inside = INSIDE
    location = "this thread's pod"
    hidden: tuple[str, ...] = ()

    def __init__(self, site: Site, spec: WorkspaceSpec, *, scope: str, platform: str, name: str) -> None:
        self.spec = spec
        self.confined = site.is_confined
        self.command_timeout = site.settings.command_timeout
        self.branch = branch_of(name)
        self.on_wait: Callable[[str], None] = lambda activity: None
        self._site = site
        self._scope = scope
        self._tenant = ThreadTenant(
            site, spec, scope=scope, platform=platform, name=name, on_wait=lambda activity: self.on_wait(activity)
        )
        self._stay = self._tenant.stay
        self._call = self._tenant.call
        self._note = Note(at=0)
        self._warming: Tasks | None = None  # during a run
        self._is_in_doubt = False  # the connection failed while it had processes
        self._editing = asyncio.Lock()
        self._attachments = itertools.count()

    @property
    def submodules(self) -> Sequence[str]:
        urls: Sequence[str] = self._note.facts.get("submodules", ())
        return urls

    @property
    def confinement(self) -> Confinement:
        return self._tenant.confinement

    async def confine(self, confinement: Confinement) -> None:
        with suppress(SandboxLost):  # the next connection begins with it
            await self._tenant.confine(confinement)

    def describe(self) -> str:
        tenant, notes = self._tenant, self._note.facts.get("notes", ())
        return describe(self, notes=notes, allowed_hosts=tenant.allowed_hosts, gateway=tenant.ordinary.gateway)

    async def prepare(self) -> None:
        depot = self._site.depot
        saved = await self._site.patiently(lambda: depot.note(self._scope), self.on_wait)
        if saved:
            self._note = unpack(Note, saved)
        elif saved is not None or self._tenant.has_own_setup:  # files that were moved in have no note yet
            self._note = await self._call("note", Note, 0.0)
        elif self.spec.project:
            facts = await self._site.patiently(lambda: depot.facts(self._scope, self.spec), self.on_wait)
            self._note = Note(0, facts.get("instructions", ""), skills.in_facts(facts), facts)

    async def instructions(self) -> str:
        return self._note.instructions

    async def instructions_near(self, path: str) -> tuple[str, ...]:
        return await self._call("instructions_near", tuple[str, ...], path) if "/" in path else ()

    async def skills(self) -> list[Skill]:
        def operators() -> list[Skill]:
            return skills.operators_skills(skill_folders(self.spec.skill_folders, in_sandbox=True), self._site.mask)

        return skills.first_of_each_name([*self._note.skills, *await asyncio.to_thread(operators)])

    # Losses

    @property
    def doubt(self) -> str:
        return _DOUBT if self._is_in_doubt and not self._stay.present else ""

    @property
    def may_have_lost_files(self) -> bool:
        return self._stay.may_have_lost_files

    async def loss(self) -> Loss | None:
        async with self._stay.held():
            loss = await self._stay.loss()
        self._is_in_doubt = False
        return loss

    async def forget_loss(self) -> None:
        await self._stay.forget_loss()

    # Processes

    @asynccontextmanager
    async def one_sandbox(self, gateway: Gateway | None = None) -> AsyncIterator[None]:
        async with self._stay.held():
            await self._tenant.share(gateway)
            warming = self._warming = Tasks()
            try:
                yield
            finally:
                self._warming = None
                await uninterrupted(warming.close())
                with suppress(SandboxLost):
                    await uninterrupted(self._tenant.share(None))

    def warm_up(self) -> None:
        async def get_ready() -> None:
            with suppress(SteerbotError):  # the command says why
                await self._stay.pod()

        if self._warming and not self._stay.present:
            self._warming.spawn(get_ready())

    async def end_sandbox(self, *, if_idle: bool = False) -> None:
        if pod := self._stay.present:
            with suppress(SandboxLost):
                await pod.link.call("end_sandbox", object, if_idle)

    async def run(
        self, command: str, *, outside: bool = False, timeout: float | None = None, output: Output | None = None
    ) -> CommandResult:
        return await self._run(command, timeout or self.command_timeout, output or Output(), outside=outside)

    async def run_in_background(self, command: str, output: Output) -> CommandResult:
        return await self._run(command, None, output, outside=False)

    async def _run(self, command: str, timeout: float | None, output: Output, *, outside: bool) -> CommandResult:
        check_command(command)
        grant = self._tenant.ordinary
        async with self._running("outside" if outside else "commands") as processes:
            with ExitStack() as stack:
                if outside:
                    gateway = grant.gateway and grant.gateway.for_approved_command()
                    grant = self._tenant.grant(Rights(outside=True, gateway=gateway))
                    stack.enter_context(processes.ways.granting(OUTSIDE, grant))
                result = await processes.run(command, timeout, dict(self.spec.credentials) if outside else None, output)
        if result.exit_code:
            self._tenant.suspect_wear()
        refused, grant.refused[:] = tuple(grant.refused), ()
        return replace(result, output=await output.rest(self._site.mask) + result.output, refused_hosts=refused)

    @asynccontextmanager
    async def _running(self, role: Role) -> AsyncIterator[Processes]:
        async with self._tenant.able_to_run(role) as (pod, processes):
            self._require_known_files()
            try:
                yield processes
            except BaseException:
                self._tenant.suspect_wear()
                raise
            finally:
                self._is_in_doubt = pod.link.closed.is_set()

    def _require_known_files(self) -> None:
        if self._stay.has_untold_loss:
            raise FilesLost("This thread's pod was lost with some of its files, so nothing was run.")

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
        files = await asyncio.to_thread(shipping.files_in, {".": seed}) if seed else []
        grant = self._tenant.grant(Rights(hosts=hosts, gateway=gateway))
        self._tenant.suspect_wear()
        async with self._running("agent") as processes, processes.spawn(argv, env or {}, files, grant) as process:
            yield process

    async def shell(self) -> int:
        raise SetupError("A pod has no interactive shell. Set STEERBOT_SANDBOX=auto for this command.")

    async def reap(self) -> None:
        async with self._stay.held():
            with suppress(TimeoutError):  # by then a keeper that has heard no bot has killed all
                async with asyncio.timeout(SILENCE_SECONDS + 2):
                    await self._stay.take_over()

    async def inspect_push(self, url: str, push: Push) -> list[RefReport]:
        return await self._site.depot.inspect_push(self._scope, self.spec, url, push)

    # Checkpoints. Each is on the shelf before it counts.

    async def checkpoint(self, label: str) -> None:
        async with self._stay.held():
            try:
                await self._checkpoint(label)
            except SandboxLost:  # the pod, or another, is usually to be had again
                await self._checkpoint(label)

    async def _checkpoint(self, label: str) -> None:
        try:
            await self._stay.pod()
        except WorkspaceError as error:
            raise SetupError(str(error)) from None
        await self._call("checkpoint", object, label, changes_files=True)
        await self._stay.save()

    async def has_checkpoint(self, label: str) -> bool:
        return await self._call("has_checkpoint", bool, label)

    async def restore(self, label: str, *, backup: str) -> Restored:
        async with self._stay.held():
            restored = await self._call("restore", Restored, label, backup, changes_files=True)
            await self._stay.save()
        return restored

    async def changes(self) -> Changes:
        """What an approver is shown is saved, so the approved action finds the same files in any pod."""
        async with self._tenant.able_to_run() as (pod, _):
            changes = await pod.link.call("changes", Changes)
            await self._stay.save()
        return changes

    # Files

    async def exists(self, path: str) -> bool:
        return await self._call("exists", bool, path)

    async def size(self, path: str) -> int:
        return await self._call("size", int, path)

    async def read(self, path: str, limit: int) -> bytes:
        return await self._call("read", bytes, path, limit)

    async def read_page(self, path: str, request: PageRequest, mask: Mask) -> FilePage:
        return await self._call("read_page", FilePage, path, request)

    async def list_files(self, query: FileQuery) -> Found[str]:
        return await self._call("list_files", Found[str], query)

    async def search(
        self, query: FileQuery, pattern: str, *, ignore_case: bool, mask: Mask
    ) -> Found[MatchingLine | OversizedFile]:
        return await self._call("search", Found[MatchingLine | OversizedFile], query, pattern, ignore_case)

    async def write(self, path: str, data: bytes) -> None:
        async with self._stay.held():
            await self._stay.pod()
            self._require_known_files()
            await self._call("write", object, path, data, changes_files=True)

    async def edit(self, path: str, change: Callable[[bytes], bytes], limit: int) -> None:
        async with self._editing, self._stay.held():
            old = await self._call("read_whole", bytes, path, limit)
            await self.write(path, await in_own_thread(lambda: change(old)))

    async def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """No person saves files in a pod."""
        await self.edit(path, change, shipping.MAX_BYTES)

    async def save(self, name: str, data: bytes | BinaryIO) -> str:
        number = next(self._attachments)
        async with self._stay.held(), self._stay.using(changes_files=True) as pod:
            async for piece in _pieces(data):
                await pod.link.call("receive", object, number, piece)
            path = await pod.link.call("save_attachment", str, number, self._site.mask(name))
            await self._stay.save()
        return path

    async def save_output(self, name: str, data: bytes) -> str:
        return await self._call("save_output", str, self._site.mask(name), data, changes_files=True)


async def _pieces(data: bytes | BinaryIO) -> AsyncIterator[bytes]:
    """At least one."""
    file = BytesIO(data) if isinstance(data, bytes) else data
    file.seek(0)
    yield b""
    while piece := await asyncio.to_thread(file.read, _PIECE_BYTES):
        yield piece
