"""A thread's way to its project's newer history, which needs neither the network nor a credential."""

import asyncio
import re

from bot.concurrency import in_own_thread
from bot.workspace import merge_base
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.gateway import Gateway
from bot.workspace.launcher import Launcher
from bot.workspace.merge_base import MergeBase
from bot.workspace.mirror import REPOSITORY
from bot.workspace.project import GitError
from bot.workspace.residence import Residence
from bot.workspace.rights import Rights
from bot.workspace.supply import Supply
from bot.workspace.trees import load_heading

FETCH_TIMEOUT = 120
INDEX_TIMEOUT = 120
# Only freshness hangs on this guess: a fetch that it misses gets what the last refresh brought.
_MAY_FETCH = re.compile(r"\bgit\b.{0,200}?\b(fetch|pull|remote update|ls-remote)\b")


class Upstream:
    def __init__(self, launcher: Launcher, projects: Supply, residence: Residence, *, branch: str) -> None:
        self._launcher = launcher
        self._layout = launcher.layout
        self._projects = projects
        self._residence = residence
        self._branch = branch

    async def before_command(self, command: str, gateway: Gateway | None) -> str:
        """Returns a warning, if the command may fetch and the mirror could not be brought up to date."""
        if "git" in command:
            await self.refresh_index()
        if gateway and self._launcher.is_project_on(gateway):
            return ""  # it fetches from the project itself
        return await self._refresh() if _MAY_FETCH.search(command) else ""

    async def refresh_index(self) -> None:
        """Otherwise `git add` takes every file for changed, and stores again each object that it only borrows."""
        if self._layout.stale_index_file.exists():
            await self._launcher.run("git update-index -q --refresh", INDEX_TIMEOUT, Rights())
            await asyncio.to_thread(self._layout.stale_index_file.unlink, missing_ok=True)

    async def merge_base(self) -> MergeBase | None:
        """None unless the thread has taken in newer commits of the default branch."""
        named = await self._launcher.run(merge_base.FIND, merge_base.TIMEOUT, Rights())
        start = await self._residence.with_checkpoints(self._first_commit)
        base = MergeBase(self._layout.upstream / REPOSITORY, start=start, commit=named.output.strip())
        if not base.has_moved():
            return None
        if not await in_own_thread(base.is_upstreams):
            await self._refresh()  # an `outside` command may have fetched what the mirror still lacks
            if not await in_own_thread(base.is_upstreams):
                return None
        return base

    async def _refresh(self) -> str:
        key = self._layout.project_key()
        project = self._projects.get(self._launcher.spec, key)
        try:
            async with asyncio.timeout(FETCH_TIMEOUT):
                await project.fetch_for_thread()
        except (GitError, TimeoutError) as error:
            cause = str(error) or f"no answer in {FETCH_TIMEOUT} s"
            return f"[The project's upstream cannot be reached, so a fetch may miss its newest commits: {cause}]"
        if not key:  # a clone that has all its objects itself
            await asyncio.to_thread(project.layout.link_upstream, self._layout)
        return ""

    def _first_commit(self, store: Checkpoints) -> str:
        if commit := load_heading(self._layout.edition).facts.get("commit"):
            return str(commit)
        entry = (store.first() or {}).get(f".git/refs/heads/{self._branch}")
        return store.pack.read(entry).decode(errors="replace").strip() if entry and entry.size < 100 else ""
