"""A thread's files in its pod: brought from the shelf when the pod starts, and saved there as they change."""

import asyncio
from functools import partial
from typing import Any

from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.halting import haltable
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.project import GitError
from bot.workspace.scan import save_former_stamps
from bot.workspace.shelving import wire
from bot.workspace.shelving.holdings import changeable_folders, empty_folder, explaining, store_thread
from bot.workspace.shelving.listing import Listing
from bot.workspace.shelving.origin import Origin
from bot.workspace.shelving.parts import Manifest, Transfer, transferring
from bot.workspace.shelving.project_copy import ProjectCopy
from bot.workspace.shelving.replica import Replica
from bot.workspace.supply import Supply
from bot.workspace.trees import Snapshot, as_difference, save_snapshot


class Cargo:
    """To its workspace it is also the `Supply` of projects, and the one `Project` that a pod has."""

    def __init__(self, layout: Layout, ask: wire.Ask, mask: Mask) -> None:
        self.projects: Supply = self
        self.layout = ProjectLayout(layout.data_dir, "project")
        self._thread = layout
        line = wire.Line(ask)
        self._call = line.call
        self._parts = wire.AskedParts(line, wire.THREAD)
        self._mask = mask
        self._project = ProjectCopy(self.layout, line)
        self._replica: Replica | None = None  # none while the project is being copied, or if that failed
        self._edition = ""
        self._busy = asyncio.Lock()
        self._is_brought = False  # or else a save would replace the thread's files with a part of them
        self._is_unsure = False  # a save did not end, so it is not known which parts the shelf has
        self._saved: tuple[Manifest, bytes | None] | None = None
        self._turn = 0  # by which the bot knows a request that was given up and has arrived late

    async def bring(self) -> None:
        """Once, before all else. From then on no earlier pod of the thread can save."""
        async with self._busy:
            names, note, has_project, self._edition = await self._call("open")
            manifest = Manifest(*names)
            with explaining("bring the thread's files", self._mask):
                origin = await self._bring_project() if has_project else Origin({})
                replica = Replica(self._thread.base, origin)
                await transferring(self._parts, partial(self._fill_with_save, replica, manifest))
            self._replica = replica
            self._saved = (manifest, note)
            self._is_brought = True

    async def save(self, note: bytes) -> None:
        """All or nothing. It has every change that was made before it was called."""
        async with self._busy:
            if not self._is_brought:
                raise WorkspaceError("The thread's files have not been brought, so they cannot be saved.")
            replica = self._replica
            if self._is_unsure:
                stored = set(await self._call("held", self._next_turn()))
                if replica:
                    await haltable(lambda _: replica.recover(stored))
            self._is_unsure = True
            with explaining("save the thread's files", self._mask):
                manifest = (
                    await transferring(self._parts, partial(store_thread, self._thread, replica))
                    if replica
                    else Manifest()
                )
            if (manifest, note) != self._saved:
                self._saved = None
                edition = self._edition if replica else ""
                is_made = bool(replica and self._thread.ready_file.name in replica.sight.listing)
                await self._call("commit", self._next_turn(), manifest, note, edition, is_made)
            self._saved = (manifest, note)
            self._is_unsure = False

    def get(self, spec: WorkspaceSpec, key: str = "") -> "Cargo":
        return self

    async def facts(self, since: float) -> dict[str, Any]:
        return await self._project.facts()

    async def copy_to(self, place: Layout, since: float) -> None:
        async with self._busy:
            self._replica = self._saved = None
            self._edition = await self._call("edition", self._next_turn())
            with explaining("copy the project", self._mask):
                await haltable(lambda _: self._empty())
                replica = Replica(self._thread.base, await self._bring_project())
                await transferring(self._parts, partial(self._fill_with_edition, replica))
            self._replica = replica

    async def fetch_for_thread(self) -> None:
        if failure := await self._call("fetch"):
            raise GitError(failure)
        with explaining("update the project's mirror", self._mask):
            await self._project.update_mirror()

    async def _bring_project(self) -> Origin:
        await self._project.update_mirror()
        await asyncio.to_thread(self.layout.link_upstream, self._thread)
        return await self._project.bring_edition(self._thread.edition) if self._edition else Origin({})

    def _empty(self) -> None:
        remove_tree(self._thread.checkpoints)
        for folder in changeable_folders(self._thread):
            empty_folder(folder)

    def _fill(self, replica: Replica, listing: Listing, transfer: Transfer) -> None:
        layout = self._thread
        layout.make_folders()
        layout.files.mkdir(exist_ok=True)
        layout.checkpoints.mkdir(exist_ok=True)
        replica.fill(listing, transfer)
        save_former_stamps(replica.former, layout.former_stamps)
        layout.pack.touch()  # a save takes its lock
        layout.stale_index_file.touch()

    def _fill_with_save(self, replica: Replica, manifest: Manifest, transfer: Transfer) -> None:
        self._fill(replica, replica.load(manifest, transfer), transfer)

    def _fill_with_edition(self, replica: Replica, transfer: Transfer) -> None:
        origin = replica.origin
        self._fill(replica, dict(origin.listing), transfer)
        latest = as_difference(Snapshot(origin.edition, pack_size=0), origin.edition, with_stamps=True)
        save_snapshot(latest, self._thread.latest_checkpoint)

    def _next_turn(self) -> int:
        self._turn += 1
        return self._turn
