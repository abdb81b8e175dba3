"""Puts the workspaces of a data folder on the shelf, from where pods can bring them. The folder stays as it is."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from bot.core.shelf import Shelf
from bot.workspace.base import WorkspaceError
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.shelving.catalogue import Catalogue
from bot.workspace.shelving.heads import Head, Heads
from bot.workspace.shelving.holdings import explaining, store_thread
from bot.workspace.shelving.listing import Listing
from bot.workspace.shelving.origin import Origin
from bot.workspace.shelving.parts import transferring
from bot.workspace.shelving.replica import Replica
from bot.workspace.shelving.shelved_project import shared_mirror, shared_pack
from bot.workspace.trees import load_or_empty

_MOVER = "moved"  # as the writer of a head


async def move_workspaces(data_dir: Path, shelf: Shelf) -> int:
    """Returns how many it moved. No bot may be using the folder. It can be repeated after a failure."""
    catalogue = Catalogue(shelf)
    layouts = await asyncio.to_thread(_workspaces, data_dir)
    for key in sorted({layout.project_key() for layout in layouts} - {""}):
        layout = ProjectLayout(data_dir, key)
        with _moving(layout.base):
            await _move_project(catalogue, layout)
    for workspace in layouts:
        with _moving(workspace.base):
            await _move_thread(catalogue, workspace)
    return len(layouts)


def _workspaces(data_dir: Path) -> list[Layout]:
    """Not those that were never finished, nor those that work in a person's own folder."""
    layouts = (Layout(data_dir, path.name) for path in sorted(data_dir.glob("workspaces/*")))
    return [layout for layout in layouts if layout.ready_file.exists() and layout.files.is_dir()]


@contextmanager
def _moving(folder: Path) -> Iterator[None]:
    try:
        with explaining("read or store it", str):
            yield
    except WorkspaceError as error:
        raise WorkspaceError(f"{folder} was not moved. {error}") from None


async def _move_project(catalogue: Catalogue, layout: ProjectLayout) -> None:
    await catalogue.note_use(layout.key)
    folders = [shared_mirror(catalogue, layout)]
    if await asyncio.to_thread(layout.pack.exists):
        folders.append(shared_pack(catalogue, layout))
    for folder in folders:
        folder.head = await _last_if_moved(folder.heads)
        await folder.push(writer=_MOVER)
        await _check(folder.heads, Replica(layout.base), folder.listing)


async def _move_thread(catalogue: Catalogue, layout: Layout) -> None:
    heads = catalogue.thread(layout.key)
    last = await _last_if_moved(heads)
    key = layout.project_key()
    snapshot = await asyncio.to_thread(load_or_empty, layout.edition)
    edition = snapshot.facts.get("id", "")
    origin = await asyncio.to_thread(Origin, snapshot.tree, ProjectLayout(layout.data_dir, key).pack)
    if edition and not await catalogue.has_edition(key, edition):
        await catalogue.put_edition(key, edition, layout.edition)
    replica = Replica(layout.base, origin)
    manifest = await transferring(heads, partial(store_thread, layout, replica))
    await heads.follow(last, Head(0, _MOVER, manifest, note=b"", project=key, edition=edition, is_made=True))
    if key:
        await catalogue.pin(key, layout.key, edition)
    await _check(heads, Replica(layout.base, origin), replica.sight.listing)


async def _last_if_moved(heads: Heads) -> Head:
    last = await heads.latest()
    if last.number and last.writer != _MOVER:
        raise WorkspaceError("The database already has newer files for it. Move the folder into an empty database.")
    return last


async def _check(heads: Heads, fresh: Replica, expected: Listing) -> None:
    """Reads all of it back."""
    manifest = (await heads.latest()).manifest
    if await transferring(heads, partial(fresh.verify, manifest)) != expected:
        raise WorkspaceError("What was read back differs from what was stored. Check the database, and try again.")
