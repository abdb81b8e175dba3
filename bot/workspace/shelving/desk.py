"""Answers one pod. It reads and writes its own thread's files, reads its own project, and can do nothing else."""

import asyncio
import json
import re
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgpack

from bot.concurrency import uninterrupted
from bot.core.shelf import MAX_ITEM_BYTES
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.shelving import wire
from bot.workspace.shelving.heads import Head, Heads, Overtaken
from bot.workspace.shelving.holdings import explaining
from bot.workspace.shelving.parts import PART, Manifest, PartGone
from bot.workspace.shelving.shelved_project import ShelvedProject, Workshop

# In multiples of a thread's limit on disk, which leaves out its checkpoints. A bundle may also be part waste, and the
# last save stays until the next is whole.
SAVE_LIMIT = 3
SCOPE_LIMIT = 5
MAX_NOTE_BYTES = 2**22
_SMALL_PARTS = 100  # a scope may have so many, and one more for each MB of its limit
_MOST_OPENINGS = 20
_PART_NAME = re.compile(rf"{PART}[0-9a-f]{{16}}")
_TOKEN = re.compile(r"[0-9a-f]{32}")
_READABLE_NAME = re.compile(r"[a-z0-9-]{1,40}")

FindProject = Callable[[WorkspaceSpec, str], Awaitable[ShelvedProject]]  # by its key, or else by the spec alone


class BadRequest(WorkspaceError):
    def __init__(self) -> None:
        super().__init__("The pod sent a request that the bot does not take. Give both the same version of steerbot.")


class Desk:
    """For one connection. A pod outlives a bot, so a desk may also meet one that has brought its files already.

    Each pod makes up a token, which it sends with every request. The pod that opened last has its token in the head,
    and only that one can write.
    """

    def __init__(
        self,
        scope: str,
        spec: WorkspaceSpec,
        *,
        workshop: Workshop,
        find_project: FindProject,
        asked_at: float,
        on_open: Callable[["Desk"], None],
    ) -> None:
        """The thread's copy of its project will be at least as fresh as `asked_at`."""
        self.scope = scope
        self.is_retired = False  # a pod at a later desk has opened the thread, or the thread was removed
        self._spec = spec
        self._workshop = workshop
        self._catalogue = workshop.catalogue
        self._find_project = find_project
        self._asked_at: float | None = asked_at
        self._on_open = on_open
        self._heads = self._catalogue.thread(scope)
        self._head = Head()  # the last that the pod is known to have written
        self._writing = asyncio.Lock()
        self._turn = 0
        self._sizes: dict[str, int] = {}  # of the parts that the scope has, or is getting
        self._arriving: set[str] = set()

    async def answer(self, request: bytes) -> bytes:
        """Every failure is a `WorkspaceError`."""
        token, asked = _parse(request)
        if self.is_retired:
            raise Overtaken
        with explaining("reach the thread's saved files", self._workshop.mask):
            if asked == ["open"]:
                return wire.pack(await self._exclusively(lambda: self._open(token)))
            if not self._head.number:
                await self._exclusively(lambda: self._catch_up(token))
            if token != self._head.writer:
                raise BadRequest
            return wire.pack(await self._route(asked))

    def _route(self, asked: list[object]) -> Awaitable[object]:
        head = self._head
        match asked:
            case ("held", int(turn)):
                return self._exclusively(lambda: self._held(turn))
            case ("put", str(name), bytes(data)) if _PART_NAME.fullmatch(name):
                return self._put(name, data)
            case ("commit", int(turn), (base, delta, bundles), bytes(note), str(edition), bool(is_made)):
                save = Head(manifest=_manifest(base, delta, bundles), note=note, edition=edition, is_made=is_made)
                return self._exclusively(lambda: self._commit(turn, save))
            case ("get", wire.EDITION, str(name)) if head.edition and _READABLE_NAME.fullmatch(name):
                return self._catalogue.edition_part(head.project, head.edition, name)
            case ("get", wire.THREAD, str(name)) if _PART_NAME.fullmatch(name):
                return self._heads.get(name)
            case ("get", wire.MIRROR | wire.PROJECT as place, str(name)) if _PART_NAME.fullmatch(name):
                load = partial(self._place(place).get, name)
                return self._workshop.cache.get(f"{place} {head.project} {name}", load)
            case ("manifest", wire.MIRROR | wire.PROJECT as place):
                return self._manifest_of(place)
            case ("edition_parts",) if head.edition:
                return self._catalogue.edition_parts(head.project, head.edition)
            case ("facts",) if self._spec.project:
                return self._facts()
            case ("edition", int(turn)) if self._spec.project:
                return self._give_edition(turn)
            case ("fetch",) if self._spec.project:
                return self._fetch()
        raise BadRequest

    async def _exclusively(self, work: Callable[[], Awaitable[object]]) -> object:
        async with self._writing:
            return await uninterrupted(work())

    # The thread's own files

    async def _open(self, token: str) -> object:
        """Follows the last save with a copy of it, after which no earlier pod can follow it."""
        if self._head.number:
            raise BadRequest
        self._on_open(self)
        for tries_left in reversed(range(_MOST_OPENINGS)):
            last = await self._heads.latest()
            try:
                self._head = await self._heads.follow(last, replace(last, writer=token, turn=0))
                break
            except Overtaken:  # the earlier pod has saved once more
                if self.is_retired or not tries_left:
                    raise
        await self._count_parts()
        return self._head.manifest, self._head.note, bool(self._head.project), self._head.edition

    async def _catch_up(self, token: str) -> list[str]:
        """With what the pod has done at another desk, or what a failed write did. Returns the stored parts' names."""
        last = await self._heads.latest()
        if last.writer != token:
            raise Overtaken
        stored = await self._count_parts()
        self._head = last
        return stored

    async def _held(self, turn: int) -> list[str]:
        self._take_turn(turn)
        return await self._catch_up(self._head.writer)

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
                await uninterrupted(self._follow(lambda head: head))  # which gives the space back
                raise self._too_large()
            self._sizes[name] = len(data)
            self._arriving.add(name)
        try:
            await self._heads.put(name, data)
        finally:
            self._arriving.discard(name)

    async def _commit(self, turn: int, save: Head) -> None:
        self._take_turn(turn)
        if len(save.note or b"") > MAX_NOTE_BYTES:
            raise BadRequest
        if self._is_over(SAVE_LIMIT, [self._sizes.get(name, 0) for name in save.manifest.names]):
            await self._follow(lambda head: head)
            raise self._too_large()

        def saved(head: Head) -> Head:
            _require_later(turn, head.turn)
            if save.edition not in ("", head.edition):
                raise BadRequest
            return replace(save, writer=head.writer, project=head.project, turn=turn)

        try:
            await self._follow(saved)
        except PartGone:
            raise WorkspaceError("A part of this save is missing, so the last one stays. Save again.") from None

    async def _follow(self, change: Callable[[Head], Head], *, tidy: bool = True) -> None:
        """With `tidy`, the parts that the new head does not name are removed."""
        arriving = set(self._arriving)
        try:
            self._head = await self._heads.follow(self._head, change(self._head), tidy=tidy)
        except Overtaken:
            await self._catch_up(self._head.writer)
            self._head = await self._heads.follow(self._head, change(self._head), tidy=tidy)
        if tidy:
            staying = self._head.manifest.names | arriving
            self._sizes = {name: size for name, size in self._sizes.items() if name in staying}

    def _take_turn(self, turn: int) -> None:
        _require_later(turn, self._turn)
        self._turn = turn

    def _is_over(self, multiple: int, sizes: list[int]) -> bool:
        limit = multiple * self._workshop.disk_bytes
        return sum(sizes) > limit or len(sizes) > _SMALL_PARTS + (limit >> 20)

    def _too_large(self) -> WorkspaceError:
        return WorkspaceError(
            f"The thread's files and checkpoints are too large to save: they may take {SAVE_LIMIT} times "
            f"{self._workshop.disk_bytes >> 20:,} MB (STEERBOT_SANDBOX_DISK_MB). Delete what is not needed."
        )

    # Its project

    def _place(self, place: str) -> Heads:
        key = self._head.project
        if not key:
            raise BadRequest
        return self._catalogue.mirror(key) if place == wire.MIRROR else self._catalogue.project(key)

    async def _manifest_of(self, place: str) -> Manifest:
        return (await self._place(place).latest()).manifest

    async def _facts(self) -> str:
        self._asked_at = self._asked_at or time.monotonic()
        project = await self._find_project(self._spec, "")
        return json.dumps(await project.facts(self._asked_at))

    async def _give_edition(self, turn: int) -> str:
        """The thread begins anew, with no files of its own."""
        since = self._asked_at or time.monotonic()
        self._asked_at = None
        project = await self._find_project(self._spec, "")
        edition = await project.edition_for(self.scope, since)

        def begun(head: Head) -> Head:
            _require_later(turn, max(head.turn, self._turn))
            return Head(writer=head.writer, note=head.note, project=project.layout.key, edition=edition, turn=turn)

        await self._exclusively(lambda: self._follow(begun))
        return edition

    async def _fetch(self) -> str:
        """Returns what git said, if it failed."""
        project = await self._find_project(self._spec, self._head.project)
        key = project.layout.key
        is_first = not self._head.project  # for a clone from a release that kept no mirror
        if is_first:
            await self._catalogue.pin(key, self.scope, edition="")
        try:
            await project.fetch_for_thread()
        except WorkspaceError as error:
            return str(error) or "git failed"
        if is_first:
            await self._exclusively(lambda: self._follow(lambda head: replace(head, project=key), tidy=False))
        return ""


def _parse(request: bytes) -> tuple[str, list[object]]:
    with suppress(msgpack.UnpackException, ValueError, TypeError):
        match wire.unpack(request) if len(request) <= MAX_ITEM_BYTES else None:
            case (str(token), *asked) if _TOKEN.fullmatch(token):
                return token, asked
    raise BadRequest


def _require_later(turn: int, last_turn: int) -> None:
    if turn <= last_turn:
        raise WorkspaceError("A later save has begun, so this one was dropped.")


def _manifest(*groups: object) -> Manifest:
    checked = []
    for names in groups:
        if not isinstance(names, tuple) or not all(isinstance(n, str) and _PART_NAME.fullmatch(n) for n in names):
            raise BadRequest
        if len(set(names)) < len(names):
            raise BadRequest
        checked.append(names)
    return Manifest(*checked)
