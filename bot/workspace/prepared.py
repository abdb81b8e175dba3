"""One project, cloned and set up once and kept fresh, from which threads get their copies. No thread writes to it."""

import asyncio
import logging
import math
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, TypeVar

from bot.concurrency import Tasks, in_own_thread, uninterrupted
from bot.core.masking import Mask
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.checkout import Checkout
from bot.workspace.editions import Editions
from bot.workspace.folder import remove_tree
from bot.workspace.halting import Check, haltable, locked
from bot.workspace.instructions import read_instructions
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.mirror import Mirror, UpstreamState
from bot.workspace.project import GitError, HostGit
from bot.workspace.skills import project_skills
from bot.workspace.trees import load_heading

T = TypeVar("T")
log = logging.getLogger(__name__)

REFRESH_SECONDS = 300
IN_USE_SECONDS = 86_400  # how long after its last new thread a project is kept fresh


class PreparedProject(ABC):
    """Times are those of `time.monotonic`. Work that began after a caller's `since` is not repeated for it."""

    def __init__(
        self, layout: ProjectLayout, spec: WorkspaceSpec, *, shares_setup: bool, mask: Mask, tasks: Tasks
    ) -> None:
        self.layout = layout
        self._spec = spec
        self._shares_setup = shares_setup
        self._mask = mask
        self._tasks = tasks
        self._git = HostGit(spec, mask)
        self._mirror = Mirror(layout.upstream, self._git)
        self._fetching = asyncio.Lock()
        self._fetched_at = -math.inf
        self._upstream: UpstreamState | GitError = GitError()
        self._refreshing = asyncio.Lock()
        self._refreshed_at = -math.inf
        self._built_at = -math.inf
        self._failure: WorkspaceError | None = None
        self._wanted_at = -math.inf
        self._keeper: asyncio.Task[None] | None = None

    async def facts(self, since: float) -> dict[str, Any]:
        """Those of a recent edition. Unless there is none, the check for a newer one goes on in the background."""
        self._wanted_at = since
        is_recent = since - self._refreshed_at < 2 * REFRESH_SECONDS and not self._failure
        if not is_recent:
            await self._refresh(since)
        self._tasks.spawn(self._get_ready(since))
        if self._keeper is None or self._keeper.done():
            self._keeper = self._tasks.spawn(self._keep_fresh())
        facts = (await asyncio.to_thread(load_heading, self.layout.edition)).facts
        if isinstance(self._upstream, GitError):
            stale = f"Its upstream cannot be reached, so it may be out of date. Git said: {self._upstream}"
            return facts | {"notes": [*facts["notes"], stale]}
        return facts

    async def _fetch(self, since: float) -> UpstreamState:
        """Brings the mirror up to date."""
        async with self._fetching:
            if self._fetched_at < since:
                began = time.monotonic()
                async with locked(self.layout.fetch_lock):
                    try:
                        self._upstream = await self._update_mirror()
                    except GitError as error:
                        self._upstream = error
                self._fetched_at = began
        if isinstance(self._upstream, GitError):
            raise GitError(str(self._upstream))
        return self._upstream

    async def _update_mirror(self) -> UpstreamState:
        if not await asyncio.to_thread(self._mirror.is_of, self._git.url):
            raise GitError("This thread's project is no longer its channel's.")
        return await self._mirror.update()

    async def fetch_for_thread(self) -> None:
        await self._fetch(since=time.monotonic())
        if await asyncio.to_thread(self._mirror.large_files.exists):
            await self._mirror.fetch_large_files()

    async def _refresh(self, since: float) -> None:
        async with self._refreshing:
            if self._refreshed_at < since:
                began = time.monotonic()
                try:
                    await self._update_edition(began)
                    self._failure = None
                except OSError as error:
                    self._failure = WorkspaceError(f"Cannot prepare the project: {error}. Check STEERBOT_DATA_DIR.")
                except WorkspaceError as error:
                    self._failure = error
                self._refreshed_at = began
            if self._failure:
                raise self._failure.with_traceback(None)

    async def _update_edition(self, since: float) -> None:
        async with locked(self.layout.build_lock):
            facts = (await asyncio.to_thread(load_heading, self.layout.edition)).facts
            try:
                upstream = await self._fetch(since)
            except GitError as error:
                if not facts:
                    advice = "Check the project's path or URL, and that the bot's user can clone it."
                    raise WorkspaceError(f"Cannot clone {self._git.url}: {error}\n{advice}") from None
                log.warning("Cannot fetch %s, so new threads get it as it last was. %s", self._git.url, error)
                return
            # What was missing is tried again now and then, since the operator may have mended the cause.
            may_be_mended = facts.get("notes") and since - self._built_at > REFRESH_SECONDS
            if facts.get("upstream") != upstream.digest or may_be_mended:
                await self._build_edition(upstream)
                self._built_at = since

    async def _build_edition(self, upstream: UpstreamState) -> None:
        checkout = Checkout(self.layout.checkout.files, mirror=self._mirror, spec=self._spec, git=self._git)
        await asyncio.to_thread(self.layout.link_upstream, self.layout.checkout)
        try:
            notes = await checkout.update(upstream)
        except GitError as error:
            await uninterrupted(in_own_thread(lambda: remove_tree(self.layout.checkout.files)))
            raise WorkspaceError(f"Cannot check out {self._git.url}: {error}") from None
        for note in notes:
            log.warning("%s: %s", self._git.url, note)
        await self._with_editions(Editions.record_checkout)
        setup = self._spec.setup
        if setup and self._shares_setup and await self._with_editions(lambda store: store.needs_setup(setup)):
            await self._set_up()
        files = Areas.of(self.layout.checkout).files
        facts = {
            "upstream": upstream.digest,
            "branch": upstream.branch,
            "commit": upstream.commit,
            "notes": notes,
            "submodules": await checkout.submodule_urls(),
            "instructions": await asyncio.to_thread(read_instructions, files, self._mask),
            "skills": list(map(asdict, await asyncio.to_thread(project_skills, files, self._mask))),
        }
        await self._with_editions(lambda store: store.publish(**facts))

    async def _set_up(self) -> None:
        build = self.layout.build
        try:
            await self._with_editions(Editions.begin_setup)
            await self._run_setup(build)
            await self._with_editions(lambda store: store.record_setup(self._spec.setup))
        finally:
            await uninterrupted(in_own_thread(lambda: remove_tree(build.base)))

    @abstractmethod
    async def _run_setup(self, build: Layout) -> None:
        """`build` holds a copy of the checkout, and is left as the set-up command makes it."""

    async def _with_editions(self, work: Callable[[Editions], T]) -> T:
        def opened(check: Check) -> T:
            with Editions.open(self.layout, check) as store:
                return work(store)

        return await haltable(opened)

    # In the background

    async def _keep_fresh(self) -> None:
        """A failure ends it, so that a set-up which fails is run again only for a thread."""
        while time.monotonic() - self._wanted_at < IN_USE_SECONDS and not self._failure:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._get_ready(time.monotonic())

    async def _get_ready(self, since: float) -> None:
        try:
            await self._refresh(since)
            await self._work_ahead()
        except WorkspaceError as error:
            log.warning("Cannot get %s ready for the next thread. %s", self._git.url, error)

    async def _work_ahead(self) -> None:  # noqa: B027
        """Whatever else would spare the next thread a wait."""
