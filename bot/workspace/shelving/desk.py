"""Answers one pod. It reads and writes its own thread's files, reads its own project, and can do nothing else."""

import asyncio
import json
import re
import secrets
import time
from collections.abc import Awaitable, Callable
from dataclasses import replace

import msgpack

from bot.concurrency import uninterrupted
from bot.core.shelf import MAX_ITEM_BYTES
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.shelving import wire
from bot.workspace.shelving.heads import Head, Heads, Overtaken
from bot.workspace.shelving.holdings import explaining
from bot.workspace.shelving.parts import PART, Manifest
from bot.workspace.shelving.shelved_project import ShelvedProject, Workshop

# In multiples of a thread's limit on disk, which leaves out its checkpoints. A bundle may also be part waste, and the
# last save stays until the next is whole.
SAVE_LIMIT = 3
SCOPE_LIMIT = 5
MAX_NOTE_BYTES = 2**16
_LEAST_PART_BYTES = 2**14  # that a part counts for, which bounds their number
_MOST_PARTS = 100_000
_MOST_OPENINGS = 20
_PART_NAME = re.compile(rf"{PART}[0-9a-f]{{16}}")
_READABLE_NAME = re.compile(r"[a-z0-9-]{1,40}")

FindProject = Callable[[WorkspaceSpec, str], Awaitable[ShelvedProject]]  # by its key, or else by the spec alone


class BadRequest(WorkspaceError):
    def __init__(self) -> None:
        super().__init__("The pod sent a request that the bot does not take. Give both the same version of steerbot.")


class Desk:
    def __init__(
        self, scope: str, spec: WorkspaceSpec, *, workshop: Workshop, find_project: FindProject, asked_at: float
    ) -> None:
        """The thread's copy of its project will be at least as fresh as `asked_at`."""
        self.is_retired = False  # this process has since made another desk for the thread, or removed it
        self._scope = scope
        self._spec = spec
        self._workshop = workshop
        self._catalogue = workshop.catalogue
        self._find_project = find_project
        self._asked_at: float | None = asked_at
        self._heads = self._catalogue.thread(scope)
        self._head = Head()  # the last that this desk is known to have written
        self._writer = secrets.token_hex(8)
        self._writing = asyncio.Lock()
        self._turn = 0
        self._sizes: dict[str, int] = {}  # of the parts that the scope has, or is getting
        self._arriving: set[str] = set()
        self._project = ""
        self._edition = ""

    async def answer(self, request: bytes) -> bytes:
        """Every failure is a `WorkspaceError`."""
        try:
            asked = wire.unpack(request) if len(request) <= MAX_ITEM_BYTES else None
        except (msgpack.UnpackException, ValueError, TypeError):
            raise BadRequest from None
        if self.is_retired:
            raise Overtaken
        if not self._head.number and asked != ("open",):
            raise BadRequest
        with explaining("reach the thread's saved files", self._workshop.mask):
            return wire.pack(await self._route(asked))

    def _route(self, asked: object) -> Awaitable[object]:
        match asked:
            case ("open",):
                return self._exclusively(self._open)
            case ("held", int(turn)):
                return self._exclusively(lambda: self._held(turn))
            case ("put", str(name), bytes(data)) if _PART_NAME.fullmatch(name):
                return self._put(name, data)
            case ("commit", int(turn), (base, delta, bundles), bytes(note), str(edition), bool(is_made)):
                head = Head(0, self._writer, _manifest(base, delta, bundles), note, self._project, edition, is_made)
                return self._exclusively(lambda: self._commit(turn, head))
            case ("get", wire.EDITION, str(name)) if self._edition and _READABLE_NAME.fullmatch(name):
                return self._catalogue.edition_part(self._project, self._edition, name)
            case ("get", str(place), str(name)) if _PART_NAME.fullmatch(name):
                return self._place(place).get(name)
            case ("manifest", wire.MIRROR | wire.PROJECT as place):
                return self._manifest_of(place)
            case ("edition_parts",) if self._edition:
                return self._catalogue.edition_parts(self._project, self._edition)
            case ("facts",) if self._spec.project:
                return self._facts()
            case ("edition",) if self._spec.project:
                return self._give_edition()
            case ("fetch",) if self._spec.project:
                return self._fetch()
        raise BadRequest

    async def _exclusively(self, work: Callable[[], Awaitable[object]]) -> object:
        async with self._writing:
            return await uninterrupted(work())

    # The thread's own files

    async def _open(self) -> object:
        """Follows the last save with a copy of it, after which no earlier pod can follow it."""
        if self._head.number:
            raise BadRequest
        for tries_left in reversed(range(_MOST_OPENINGS)):
            last = await self._heads.latest()
            try:
                self._head = await self._heads.follow(last, replace(last, writer=self._writer))
                break
            except Overtaken:  # the earlier pod has saved once more
                if self.is_retired or not tries_left:
                    raise
        head = self._head
        self._project = head.project
        self._edition = head.edition
        await self._count_parts()
        return head.manifest, head.note, bool(head.project), head.edition

    async def _held(self, turn: int) -> list[str]:
        """The names of the parts that are stored, once it is known how the last save ended."""
        self._take_turn(turn)
        last = await self._heads.latest()
        if last.writer != self._writer:
            raise Overtaken
        self._head = last
        return await self._count_parts()

    async def _count_parts(self) -> list[str]:
        arriving = {name: self._sizes[name] for name in self._arriving}
        stored = {name: size for name, size in (await self._heads.sizes()).items() if name.startswith(PART)}
        self._sizes = stored | arriving
        return list(stored)

    async def _put(self, name: str, data: bytes) -> None:
        async with self._writing:
            if name in self._sizes:
                raise BadRequest
            if self._is_over(SCOPE_LIMIT, [*self._sizes.values(), len(data)]):
                await uninterrupted(self._follow(self._head))  # which gives the space back
                raise self._too_large()
            self._sizes[name] = len(data)
            self._arriving.add(name)
        try:
            await self._heads.put(name, data)
        finally:
            self._arriving.discard(name)

    async def _commit(self, turn: int, head: Head) -> None:
        self._take_turn(turn)
        if head.edition not in ("", self._edition) or len(head.note or b"") > MAX_NOTE_BYTES:
            raise BadRequest
        if self._is_over(SAVE_LIMIT, [self._sizes.get(name, 0) for name in head.manifest.names]):
            await self._follow(self._head)
            raise self._too_large()
        await self._follow(head)

    async def _follow(self, head: Head) -> None:
        staying = head.manifest.names | self._arriving
        self._head = await self._heads.follow(self._head, head)
        self._sizes = {name: size for name, size in self._sizes.items() if name in staying}

    def _take_turn(self, turn: int) -> None:
        if turn <= self._turn:
            raise WorkspaceError("A later save has begun, so this one was dropped.")
        self._turn = turn

    def _is_over(self, multiple: int, sizes: list[int]) -> bool:
        counted = sum(max(size, _LEAST_PART_BYTES) for size in sizes)
        return counted > multiple * self._workshop.disk_bytes or len(sizes) > _MOST_PARTS

    def _too_large(self) -> WorkspaceError:
        return WorkspaceError(
            f"The thread's files and checkpoints are too large to save: they may take {SAVE_LIMIT} times "
            f"{self._workshop.disk_bytes >> 20:,} MB (STEERBOT_SANDBOX_DISK_MB). Delete what is not needed."
        )

    # Its project

    def _place(self, place: str) -> Heads:
        if place == wire.THREAD:
            return self._heads
        if place == wire.MIRROR and self._project:
            return self._catalogue.mirror(self._project)
        if place == wire.PROJECT and self._project:
            return self._catalogue.project(self._project)
        raise BadRequest

    async def _manifest_of(self, place: str) -> Manifest:
        return (await self._place(place).latest()).manifest

    async def _facts(self) -> str:
        self._asked_at = self._asked_at or time.monotonic()
        project = await self._find_project(self._spec, "")
        return json.dumps(await project.facts(self._asked_at))

    async def _give_edition(self) -> str:
        since = self._asked_at or time.monotonic()
        self._asked_at = None
        project = await self._find_project(self._spec, "")
        self._edition = await project.edition_for(self._scope, since)
        self._project = project.layout.key
        return self._edition

    async def _fetch(self) -> str:
        """Returns what git said, if it failed."""
        project = await self._find_project(self._spec, self._project)
        if not self._project:  # a clone from a release that kept no mirror
            await self._catalogue.pin(project.layout.key, self._scope, edition="")
        try:
            await project.fetch_for_thread()
        except WorkspaceError as error:
            return str(error) or "git failed"
        self._project = project.layout.key
        return ""


def _manifest(*groups: object) -> Manifest:
    checked = []
    for names in groups:
        if not isinstance(names, tuple) or not all(isinstance(n, str) and _PART_NAME.fullmatch(n) for n in names):
            raise BadRequest
        if len(set(names)) < len(names):
            raise BadRequest
        checked.append(names)
    return Manifest(*checked)
