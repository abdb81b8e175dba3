"""The projects that this data folder has prepared."""

import asyncio
import hashlib
import math
import time
from contextlib import suppress
from pathlib import Path

from bot.concurrency import Tasks, uninterrupted
from bot.core.masking import Mask
from bot.workspace.base import WorkspaceSpec
from bot.workspace.copies import Copies
from bot.workspace.folder import remove_tree
from bot.workspace.halting import try_lock
from bot.workspace.launcher import Launcher
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.prepared import PreparedProject
from bot.workspace.project import local_path
from bot.workspace.sandbox import Sandbox
from bot.workspace.setup_command import run_setup

UNUSED_SECONDS = 7 * 86_400
SPARE_DELAY = 2  # a thread that has just taken the spare copy needs the processor more than the next spare does


def project_key(spec: WorkspaceSpec, *, sandbox: str, image: str) -> str:
    """Channels share a project only if they would make the same of it, with the same rights."""
    made_from = (
        str(local_path(spec.project) or spec.project),
        (spec.setup, spec.git_name, spec.git_email),
        (sorted([*spec.credentials, *(login.name for login in spec.logins)]), sorted(spec.setup_credentials)),
        (sandbox, image),
    )
    return hashlib.sha256(ascii(made_from).encode()).hexdigest()[:16]


class LocalProject(PreparedProject):
    """Its threads are on the same disk."""

    def __init__(
        self, layout: ProjectLayout, spec: WorkspaceSpec, *, sandbox: Sandbox, mask: Mask, tasks: Tasks
    ) -> None:
        # With no sandbox each thread's files have a path of their own, which set-up would write into what it makes.
        super().__init__(layout, spec, shares_setup=sandbox.confined, mask=mask, tasks=tasks)
        self._sandbox = sandbox
        self._copies = Copies(layout)

    async def copy_to(self, place: Layout, since: float) -> None:
        await self._refresh(since)
        await self._copies.hand_over(place)
        self._tasks.spawn(self._replace_spare())

    async def _run_setup(self, build: Layout) -> None:
        name = f"steerbot-setup-{self.layout.key}"
        await uninterrupted(asyncio.to_thread(build.create, sandbox_name=name))
        await run_setup(Launcher(self._sandbox, self._spec, layout=build, name=name, mask=self._mask))

    async def _work_ahead(self) -> None:
        await self._copies.make_spares()

    async def _replace_spare(self) -> None:
        await asyncio.sleep(SPARE_DELAY)
        await self._get_ready(since=-math.inf)


class Projects:
    def __init__(self, data_dir: Path, sandbox: Sandbox, mask: Mask) -> None:
        self._data_dir = data_dir
        self._sandbox = sandbox
        self._mask = mask
        self._tasks = Tasks()
        self._open: dict[tuple[str, str], LocalProject] = {}

    def get(self, spec: WorkspaceSpec, key: str = "") -> LocalProject:
        own_key = project_key(spec, sandbox=self._sandbox.name, image=self._sandbox.settings.sandbox_image)
        both = (key or own_key, own_key)
        if both not in self._open:
            layout = ProjectLayout(self._data_dir, key or own_key)
            self._open[both] = LocalProject(layout, spec, sandbox=self._sandbox, mask=self._mask, tasks=self._tasks)
        return self._open[both]

    def remove_unused(self) -> None:
        """Those that no thread was copied from, or has asked for in a long time. It blocks."""
        workspaces = (Layout(self._data_dir, path.name) for path in self._data_dir.glob("workspaces/*"))
        needed = {layout.project_key() for layout in workspaces}
        for folder in self._data_dir.glob("projects/*"):
            if folder.name in needed:
                continue
            layout = ProjectLayout(self._data_dir, folder.name)
            with suppress(FileNotFoundError), layout.fetch_lock.open("rb") as lock:
                if try_lock(lock.fileno()) and time.time() - layout.fetch_lock.stat().st_mtime > UNUSED_SECONDS:
                    # Under this name, what an interrupted removal leaves is never taken for the project.
                    remove_tree(folder.rename(folder.with_suffix(".old")))

    async def close(self) -> None:
        await self._tasks.close()
