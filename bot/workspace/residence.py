"""When a thread's files are on disk: from when a tool first needs them, and again after they were folded."""

import asyncio
import fcntl
import re
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from bot.concurrency import uninterrupted
from bot.workspace import folding
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.folder import Folder
from bot.workspace.halting import Check, haltable, holding_lock
from bot.workspace.launcher import Launcher
from bot.workspace.layout import Layout
from bot.workspace.setup_command import run_setup
from bot.workspace.supply import Supply
from bot.workspace.trees import load_heading

T = TypeVar("T")


@dataclass(eq=False)
class _Shared:
    """Between all of this process's objects for one workspace."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    is_untouched: bool = False  # it was copied in this run, and nothing has changed it


_shared: WeakValueDictionary[Layout, _Shared] = WeakValueDictionary()


class Residence:
    def __init__(self, launcher: Launcher, projects: Supply, *, branch: str, folder: Callable[[], Folder]) -> None:
        self.facts: dict[str, Any] = {}  # of the project's edition, once prepared
        self._launcher = launcher
        self._spec = launcher.spec
        self._layout = launcher.layout
        self._ready_file = launcher.layout.ready_file
        self._folded_list = launcher.layout.folded_list
        self._projects = projects
        self._branch = branch
        self._folder = folder
        self._shared = _shared.setdefault(launcher.layout, _Shared())
        self._asked_at: float | None = None

    @property
    def is_made(self) -> bool:
        return self._ready_file.exists()

    @property
    def is_untouched(self) -> bool:
        return self._shared.is_untouched

    async def prepare(self) -> None:
        self._shared.is_untouched = False  # a person may have been at the files since the last run
        if not self._spec.project:
            await self._make()
        elif self.is_made:
            self.facts = (await asyncio.to_thread(load_heading, self._layout.edition)).facts
        else:
            self._asked_at = time.monotonic()
            self.facts = await self._projects.get(self._spec).facts(self._asked_at)

    @asynccontextmanager
    async def in_use(self, *, changing: bool) -> AsyncIterator[None]:
        """The files are there, and are not folded before the block ends."""
        await self._make()
        async with holding_lock(self._ready_file, fcntl.LOCK_SH):
            if self._folded_list.exists():
                await self.with_checkpoints(folding.unfold)
            if changing:
                self._shared.is_untouched = False
            yield

    async def with_checkpoints(self, work: Callable[[Checkpoints], T]) -> T:
        def opened(check: Check) -> T:
            with Checkpoints.open(Areas.of(self._layout, self._folder()), self._layout, check) as store:
                return work(store)

        return await haltable(opened)

    async def _make(self) -> None:
        if self.is_made:
            return
        async with self._shared.lock:
            if self.is_made:
                return
            spec = self._spec
            needs_own_setup = bool(spec.setup) and not (spec.project and self._launcher.sandbox.confined)
            try:
                if spec.project:
                    await self._projects.get(spec).copy_to(self._layout, self._asked_at or time.monotonic())
                    await self.with_checkpoints(self._start_branch)
                await uninterrupted(asyncio.to_thread(self._make_folders))
                if needs_own_setup:
                    await run_setup(self._launcher)
                await uninterrupted(asyncio.to_thread(self._ready_file.touch))
            except OSError as error:
                raise WorkspaceError(f"Cannot make the workspace: {error}. Check STEERBOT_DATA_DIR.") from None
            finally:
                self._asked_at = None
            self._shared.is_untouched = bool(spec.project) and not needs_own_setup

    def _make_folders(self) -> None:
        root = self._launcher.root
        self._layout.create(sandbox_name=self._launcher.name)
        if self._spec.in_place and not root.is_dir():
            raise WorkspaceError(f"{root} is not a folder. Name one that exists.")
        root.mkdir(exist_ok=True)

    def _start_branch(self, store: Checkpoints) -> None:
        """By writing git's files, since set-up may have changed what git would run here."""
        files = replace(store.areas.files, protected=tuple)  # people may have protected .git
        self._layout.stale_index_file.touch()
        facts = load_heading(self._layout.edition).facts
        head = files.read(".git/HEAD", 4096).decode(errors="replace").strip()
        on_branch = re.fullmatch(r"ref: refs/heads/(.+)", head)
        commit = facts["commit"] if on_branch else head
        if on_branch and facts["branch"] and on_branch[1] != facts["branch"]:
            store.note_start([])  # set-up has chosen another branch
            return
        if on_branch:
            with suppress(WorkspaceError):  # set-up may have moved it
                commit = files.read(f".git/refs/heads/{on_branch[1]}", 4096).decode(errors="replace").strip()
        written = {".git/HEAD": f"ref: refs/heads/{self._branch}\n"}
        if commit:
            written[f".git/refs/heads/{self._branch}"] = f"{commit}\n"
        for path, text in written.items():
            files.write(path, text.encode())
        store.note_start(list(written))
