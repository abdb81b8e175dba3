"""The bot's side of the files of threads that work in pods. Nothing that it keeps on its own disk has to last."""

import asyncio
import itertools
import os
import secrets
import time
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from bot.concurrency import Tasks, in_own_thread, uninterrupted
from bot.config.settings import Settings
from bot.core.masking import Mask
from bot.core.shelf import Shelf
from bot.workspace.base import WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.gateway import Push, RefReport
from bot.workspace.halting import try_lock
from bot.workspace.layout import ProjectLayout
from bot.workspace.prepared import REFRESH_SECONDS
from bot.workspace.projects import project_key
from bot.workspace.push_reports import inspect_push
from bot.workspace.shelving.catalogue import Catalogue
from bot.workspace.shelving.desk import Desk
from bot.workspace.shelving.holdings import empty_folder, explaining
from bot.workspace.shelving.part_cache import PartCache
from bot.workspace.shelving.shelved_project import SetUp, ShelvedProject, Workshop


class Depot:
    """Every failure is a `WorkspaceError`. A scope is the name that a thread's folder would have."""

    def __init__(self, settings: Settings, mask: Mask, shelf: Shelf, set_up: SetUp) -> None:
        self._settings = settings
        self._mask = mask
        self._catalogue = Catalogue(shelf)
        cache = PartCache(self._scratch_folder)
        self._workshop = Workshop(self._catalogue, cache, set_up, mask, Tasks(), settings.sandbox_disk_mb << 20)
        self._desks: WeakKeyDictionary[Desk, None] = WeakKeyDictionary()  # the oldest first
        self._asked_at: dict[str, float] = {}  # for the facts of a project, by the scope of a thread that has no copy
        self._projects: dict[tuple[str, str], ShelvedProject] = {}
        self._scratch: tuple[Path, int] | None = None  # the folder, and the descriptor that holds its lock
        self._claiming = asyncio.Lock()

    def desk(self, scope: str, spec: WorkspaceSpec) -> Desk:
        """For a pod's connection, whether the pod is new or has brought its files already."""
        asked_at = self._asked_at.pop(scope, time.monotonic())
        desk = Desk(
            scope, spec, workshop=self._workshop, find_project=self._project, asked_at=asked_at, on_open=self._opened
        )
        self._desks[desk] = None
        return desk

    async def note(self, scope: str) -> bytes | None:
        """That of the last save, if there is one."""
        with explaining("reach the thread's saved files", self._mask):
            return (await self._catalogue.thread(scope).latest()).note

    async def facts(self, scope: str, spec: WorkspaceSpec) -> dict[str, Any]:
        """Those of the edition that the thread has, or would get."""
        if not spec.project:
            return {}
        with explaining("prepare the project", self._mask):
            head = await self._catalogue.thread(scope).latest()
            if head.is_made:
                return await self._catalogue.facts(head.project, head.edition) if head.edition else {}
            now = time.monotonic()
            facts = await (await self._project(spec)).facts(now)
            self._asked_at = {other: at for other, at in self._asked_at.items() if now - at < REFRESH_SECONDS}
            self._asked_at[scope] = now
            return facts

    async def inspect_push(self, scope: str, spec: WorkspaceSpec, url: str, push: Push) -> list[RefReport]:
        with explaining("look into the push", self._mask):
            scratch = await self._scratch_folder()
            key = (await self._catalogue.thread(scope).latest()).project
            project = await self._project(spec, key) if spec.project else None
        upstream = project.layout.upstream if project and project.has_mirror else None
        return await inspect_push(spec, self._mask, url, push, scratch=scratch, upstream=upstream)

    async def remove(self, scope: str) -> None:
        _retire(self._desks, scope)
        with explaining("remove the thread's saved files", self._mask):
            await self._catalogue.thread(scope).clear()

    async def remove_unused(self) -> None:
        """Editions that no thread has, and projects that none has or has asked for in a long time."""
        with explaining("remove a project that is no longer used", self._mask):
            known = dict(self._projects)
            staying = await self._catalogue.remove_unused()
            for both, project in known.items():
                if project.layout.key not in staying and project.is_idle and both in self._projects:
                    del self._projects[both]
                    await uninterrupted(in_own_thread(partial(remove_tree, project.layout.data_dir)))

    async def close(self) -> None:
        await self._workshop.tasks.close()
        self._projects.clear()
        if self._scratch:
            (folder, lock), self._scratch = self._scratch, None
            await uninterrupted(in_own_thread(partial(_give_up_folder, folder, lock)))

    def _opened(self, desk: Desk) -> None:
        """A pod that was slow to start must not take the files from the one that replaced it."""
        _retire(itertools.takewhile(lambda other: other is not desk, self._desks), desk.scope)

    async def _project(self, spec: WorkspaceSpec, key: str = "") -> ShelvedProject:
        """`key` is that of the project from which a thread was copied, whose settings may have changed since."""
        scratch = await self._scratch_folder()
        image = spec.placement.image or self._settings.sandbox_image or self._settings.kubernetes_image
        own_key = project_key(spec, sandbox="pod", image=image)
        both = (key or own_key, own_key)
        if both not in self._projects:
            layout = ProjectLayout(scratch / secrets.token_hex(4), key or own_key)
            self._projects[both] = ShelvedProject(layout, spec, self._workshop)
        return self._projects[both]

    async def _scratch_folder(self) -> Path:
        async with self._claiming:
            if not self._scratch:
                parent = self._settings.data_dir.expanduser().absolute() / "scratch"
                self._scratch = await uninterrupted(in_own_thread(partial(_claim_folder, parent)))
            return self._scratch[0]


def _retire(desks: Iterable[Desk], scope: str) -> None:
    for desk in desks:
        if desk.scope == scope:
            desk.is_retired = True


def _claim_folder(parent: Path) -> tuple[Path, int]:
    """The first that no other process has, emptied of what a dead one left."""
    folders = (parent / str(number) for number in itertools.count(1))
    while True:
        folder = next(folders)
        folder.mkdir(parents=True, exist_ok=True)
        lock = os.open(folder, os.O_RDONLY)
        if try_lock(lock):
            empty_folder(folder)
            return folder, lock
        os.close(lock)


def _give_up_folder(folder: Path, lock: int) -> None:
    try:
        empty_folder(folder)
    finally:
        os.close(lock)
