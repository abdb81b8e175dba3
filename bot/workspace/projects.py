"""The projects that this data folder has prepared."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

from bot.concurrency import Tasks
from bot.core.masking import Mask
from bot.workspace.base import WorkspaceSpec
from bot.workspace.folder import remove_tree
from bot.workspace.halting import try_lock
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.prepared import PreparedProject
from bot.workspace.project import local_path
from bot.workspace.sandbox import Sandbox

UNUSED_SECONDS = 7 * 86_400


class Projects:
    def __init__(self, data_dir: Path, sandbox: Sandbox, mask: Mask) -> None:
        self._data_dir = data_dir
        self._sandbox = sandbox
        self._mask = mask
        self._tasks = Tasks()
        self._open: dict[tuple[str, str], PreparedProject] = {}

    def get(self, spec: WorkspaceSpec, key: str = "") -> PreparedProject:
        """`key` is that of the project from which a thread was copied, whose settings may have changed since."""
        own_key = self._key(spec)
        both = (key or own_key, own_key)
        if both not in self._open:
            layout = ProjectLayout(self._data_dir, key or own_key)
            self._open[both] = PreparedProject(layout, spec, sandbox=self._sandbox, mask=self._mask, tasks=self._tasks)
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

    def _key(self, spec: WorkspaceSpec) -> str:
        """Channels share a project only if they would make the same of it, with the same rights."""
        made_from = (
            str(local_path(spec.project) or spec.project),
            (spec.setup, spec.git_name, spec.git_email),
            (sorted([*spec.credentials, *(login.name for login in spec.logins)]), sorted(spec.setup_credentials)),
            (self._sandbox.name, self._sandbox.settings.sandbox_image),
        )
        return hashlib.sha256(ascii(made_from).encode()).hexdigest()[:16]
