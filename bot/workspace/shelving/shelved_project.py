"""A project whose threads are in pods. The bot's disk has a working copy, and the shelf has what lasts.

Every change begins from the shelf's last save, so the mirror never loses an object that a thread borrows, and a place
in the pack means the same to every bot process and every pod.
"""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

from bot.concurrency import Tasks, in_own_thread, uninterrupted
from bot.core.errors import SetupError
from bot.core.masking import Mask
from bot.workspace.base import SandboxLost, WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.mirror import UpstreamState
from bot.workspace.prepared import PreparedProject
from bot.workspace.shelving.catalogue import Catalogue, setup_scope
from bot.workspace.shelving.heads import Head, Overtaken
from bot.workspace.shelving.holdings import explaining
from bot.workspace.shelving.part_cache import PartCache
from bot.workspace.shelving.parts import PartGone, transferring
from bot.workspace.shelving.setup_result import write_setup_result
from bot.workspace.shelving.shared_folder import SharedFolder
from bot.workspace.shelving.turns import turn_to_build
from bot.workspace.trees import load_heading

T = TypeVar("T")
SetUp = Callable[[str, WorkspaceSpec], Awaitable[None]]  # in a pod on that scope, which brings, runs it and saves

_MOST_TRIES = 5


@dataclass(frozen=True, slots=True)
class Workshop:
    """What all of a bot's projects use."""

    catalogue: Catalogue
    cache: PartCache
    set_up: SetUp
    mask: Mask
    tasks: Tasks
    disk_bytes: int  # that a thread's files may take


def shared_mirror(catalogue: Catalogue, layout: ProjectLayout) -> SharedFolder:
    return SharedFolder(catalogue.mirror(layout.key), layout.base, names=[layout.upstream.name])


def shared_pack(catalogue: Catalogue, layout: ProjectLayout) -> SharedFolder:
    lists = [path.name for path in (layout.edition, layout.checkout_list, layout.setup_list)]
    return SharedFolder(catalogue.project(layout.key), layout.base, names=lists, appended=layout.pack.name)


class ShelvedProject(PreparedProject):
    def __init__(self, layout: ProjectLayout, spec: WorkspaceSpec, workshop: Workshop) -> None:
        super().__init__(layout, spec, shares_setup=True, mask=workshop.mask, tasks=workshop.tasks)
        self._workshop = workshop
        self._catalogue = workshop.catalogue
        self._shared_mirror = shared_mirror(self._catalogue, layout)
        self._shared_pack = shared_pack(self._catalogue, layout)

    @property
    def has_mirror(self) -> bool:
        return self._shared_mirror.is_whole and self._shared_mirror.head.number > 0

    @property
    def is_idle(self) -> bool:
        is_kept_fresh = self._keeper is not None and not self._keeper.done()
        return not (is_kept_fresh or self._refreshing.locked() or self._fetching.locked())

    async def edition_for(self, scope: str, since: float) -> str:
        """The id of the current one, which then stays on the shelf for that thread."""
        await self._refresh(since)
        edition = (await self._catalogue.project(self.layout.key).latest()).note
        if not edition:
            raise WorkspaceError("The project has just been removed from the database. Ask again.")
        await self._catalogue.pin(self.layout.key, scope, edition.decode())
        return edition.decode()

    async def fetch_for_thread(self) -> None:
        async def fetch() -> None:
            await super(ShelvedProject, self).fetch_for_thread()
            await self._push_mirror()

        await _until_not_overtaken(fetch)

    async def _push_mirror(self) -> None:
        """Files in Git LFS come into it apart from a fetch."""
        async with self._fetching:
            if self.has_mirror:
                await self._shared_mirror.push()

    async def _update_mirror(self) -> UpstreamState:
        async def update() -> UpstreamState:
            await self._shared_mirror.pull()
            state = await super(ShelvedProject, self)._update_mirror()
            await self._shared_mirror.push()
            return state

        return await _until_not_overtaken(update)

    async def _update_edition(self, since: float) -> None:
        async def update() -> None:
            if await self._shared_pack.pull() and not self._shared_pack.head.number:
                # The project was removed, and with it the objects that the checkout borrows.
                await uninterrupted(in_own_thread(lambda: remove_tree(self.layout.checkout.base)))
            await super(ShelvedProject, self)._update_edition(time.monotonic())
            await self._publish()  # in case the shelf failed after the last build

        with explaining("prepare the project", self._mask):
            await self._catalogue.note_use(self.layout.key)
            await _until_not_overtaken(update)

    async def _build_edition(self, upstream: UpstreamState) -> None:
        async with turn_to_build(self._catalogue.shelf, self._catalogue.users(self.layout.key)):
            if await self._catalogue.project(self.layout.key).latest() != self._shared_pack.head:
                raise Overtaken
            await super()._build_edition(upstream)
            with suppress(Overtaken):  # the edition has their contents, and a thread's fetch asks for them again
                await self._push_mirror()
            await self._publish()

    async def _publish(self) -> None:
        edition = (await asyncio.to_thread(load_heading, self.layout.edition)).facts.get("id", "")
        if edition and edition.encode() != self._shared_pack.head.note:
            await self._catalogue.put_edition(self.layout.key, edition, self.layout.edition)
        await self._shared_pack.push(edition.encode())

    async def _set_up(self) -> None:
        """The threads that wait for it must not take the loss of its pod for that of their own."""
        with suppress(SandboxLost):
            return await super()._set_up()
        try:
            await super()._set_up()
        except SandboxLost:
            raise WorkspaceError(
                "The pod that ran the set-up command was lost, twice. "
                "Check the nodes, and that set-up fits a pod's memory and disk, then ask again."
            ) from None

    async def _run_setup(self, build: Layout) -> None:
        """As in a thread whose edition is the bare checkout."""
        layout = self.layout
        scope = setup_scope(layout.key)
        heads = self._catalogue.thread(scope)
        checkout = secrets.token_hex(8)
        await self._publish()
        await self._catalogue.put_edition(layout.key, checkout, layout.checkout_list)
        await heads.follow(await heads.latest(), Head(project=layout.key, edition=checkout))
        try:
            await self._catalogue.pin(layout.key, scope, checkout)
            await self._workshop.set_up(scope, self._spec)
            made = await heads.latest()
            if made.edition != checkout:
                raise Overtaken
            if made.note is None:
                raise WorkspaceError("The pod that ran the set-up command did not save what it made. Ask again.")
            await transferring(heads, partial(write_setup_result, layout, self._workshop.disk_bytes, made.manifest))
        except SetupError as error:  # no pod could be had
            raise WorkspaceError(f"The set-up command could not be run. {error}") from None
        finally:
            await uninterrupted(self._catalogue.end_setup(layout.key, checkout))


async def _until_not_overtaken(attempt: Callable[[], Awaitable[T]]) -> T:
    for _ in range(_MOST_TRIES - 1):
        with suppress(Overtaken, PartGone):
            return await attempt()
    try:
        return await attempt()
    except Overtaken:
        raise WorkspaceError("Another bot process kept changing the project meanwhile. Ask again.") from None
