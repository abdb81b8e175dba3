"""Hands out workspaces on this machine. It remembers nothing about any thread."""

import asyncio
import re
from contextlib import suppress
from functools import partial
from typing import Self

from bot.concurrency import in_own_thread, uninterrupted
from bot.config.settings import Settings
from bot.core.masking import Mask
from bot.slots import Slots
from bot.workspace import folding
from bot.workspace.base import WorkspaceError, WorkspaceSpec, name_for
from bot.workspace.folder import remove_tree
from bot.workspace.halting import haltable
from bot.workspace.headroom import Headroom, HostGauge
from bot.workspace.launcher import Launcher
from bot.workspace.layout import Layout
from bot.workspace.local import LocalWorkspace
from bot.workspace.probe import choose_sandbox
from bot.workspace.projects import Projects
from bot.workspace.sandbox import Sandbox


class LocalWorkspaces:
    def __init__(self, sandbox: Sandbox, mask: Mask = str) -> None:
        self.sandbox = sandbox
        self.finding = sandbox.finding
        self.remedy = sandbox.remedy
        self.reach_services = sandbox.has_proxy
        self.room: Slots = Headroom(HostGauge(), sandbox.settings.sandbox_memory_mb << 20)
        self._mask = mask
        self._data_dir = sandbox.settings.data_dir.expanduser().resolve()
        self._projects = Projects(self._data_dir, sandbox, mask)

    @classmethod
    async def open(cls, settings: Settings, mask: Mask = str) -> Self:
        """`mask` is applied wherever a workspace cuts a text, such as a command's output or a diff."""
        return cls(await choose_sandbox(settings, mask), mask)

    def get(self, thread_key: str, spec: WorkspaceSpec) -> LocalWorkspace:
        layout = self._layout(spec.name or thread_key)  # a named workspace stays warm from one thread to the next
        launcher = Launcher(self.sandbox, spec, layout=layout, name=_sandbox_name(spec, layout), mask=self._mask)
        return LocalWorkspace(launcher, self._projects)

    async def remove(self, key: str) -> None:
        """By its thread's key or, if it was given a name, by that."""
        layout = self._layout(key)
        with suppress(FileNotFoundError):
            await self.sandbox.reap(await asyncio.to_thread(layout.name_file.read_text))
        try:
            await uninterrupted(asyncio.to_thread(_remove_files, layout))
        except OSError as error:
            raise WorkspaceError(f"Cannot remove the workspace in {layout.base}: {error}.") from None

    async def fold(self, key: str) -> None:
        await haltable(partial(folding.fold, self._layout(key)))

    async def remove_unused_projects(self) -> None:
        try:
            await uninterrupted(in_own_thread(self._projects.remove_unused))
        except OSError as error:
            raise WorkspaceError(f"Cannot remove a project that is no longer used: {error}.") from None

    def vouch(self, platform: str, seconds: float) -> None:
        """Processes on this machine have a switch of their own."""

    async def close(self) -> None:
        await self._projects.close()
        await self.sandbox.close()

    def _layout(self, key: str) -> Layout:
        return Layout(self._data_dir, name_for(key))


def _sandbox_name(spec: WorkspaceSpec, layout: Layout) -> str:
    if spec.name:
        return re.sub(r"[^A-Za-z0-9_.-]", "-", spec.name)
    # Sandboxes' names are shared by the whole host, and two bots may have a thread of the same key.
    return f"steerbot-{name_for(str(layout.base))}"


def _remove_files(layout: Layout) -> None:
    # First, so that what an interrupted removal leaves is not taken for a prepared workspace.
    layout.ready_file.unlink(missing_ok=True)
    remove_tree(layout.base)
