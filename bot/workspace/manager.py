"""Chooses the sandbox by trying it, and hands out workspaces. It remembers nothing about any thread."""

import asyncio
import hashlib
import re
import shutil
from contextlib import suppress
from pathlib import Path

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.bubblewrap import Bubblewrap
from bot.workspace.container import Container
from bot.workspace.folder import remove_tree
from bot.workspace.local import LocalWorkspace
from bot.workspace.process import CAPTURED, collect
from bot.workspace.sandbox import Job, Sandbox, Unconfined

PROBE_TIMEOUT = 30
PROGRAMS = {"bubblewrap": "bwrap", "podman": "podman", "docker": "docker"}  # best first


class LocalWorkspaces:
    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self.finding = sandbox.finding
        self._folder = sandbox.settings.data_dir.expanduser().resolve() / "workspaces"

    @classmethod
    async def open(cls, settings: Settings) -> "LocalWorkspaces":
        faults = []
        for name in PROGRAMS:
            if settings.sandbox not in ("auto", name):
                continue
            try:
                return cls(await _probe(name, settings))
            except WorkspaceError as error:
                faults.append(f"{name}: {error}")
        if settings.sandbox not in ("auto", "none"):
            raise SetupError(f"STEERBOT_SANDBOX names a sandbox that does not work. {faults[0]}")
        sandbox = await asyncio.to_thread(Unconfined, settings)
        reason = " ".join(faults) or "STEERBOT_SANDBOX is none."
        sandbox.finding = f"No sandbox, so every shell command needs approval. {reason}"
        return cls(sandbox)

    def get(self, thread_key: str, spec: WorkspaceSpec) -> LocalWorkspace:
        state = self._state(spec.name or thread_key)  # a named workspace stays warm from one thread to the next
        # Sandboxes' names are shared by the whole host, and two bots may have a thread of the same key.
        name = re.sub(r"[^A-Za-z0-9_.-]", "-", spec.name) or f"steerbot-{_digest(str(state))}"
        return LocalWorkspace(self.sandbox, spec, name, state)

    async def remove(self, key: str) -> None:
        """By its thread's key or, if it was given a name, by that."""
        state = self._state(key)
        with suppress(FileNotFoundError):
            await self.sandbox.reap((state / "name").read_text())
        try:
            # First, so that what an interrupted removal leaves is not taken for a prepared workspace.
            (state / "ready").unlink(missing_ok=True)
            await uninterrupted(asyncio.to_thread(remove_tree, state))
        except OSError as error:
            raise WorkspaceError(f"Cannot remove the workspace in {state}: {error}.") from None

    async def close(self) -> None:
        await self.sandbox.close()

    def _state(self, thread_key: str) -> Path:
        return self._folder / _digest(thread_key)


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


async def _probe(name: str, settings: Settings) -> Sandbox:
    if not shutil.which(PROGRAMS[name]):
        raise WorkspaceError("it is not installed. Install it.")
    sandbox: Bubblewrap | Container
    if name == "bubblewrap":
        sandbox = await asyncio.to_thread(Bubblewrap, settings)
        remedy, finding = "Allow user namespaces, or use Podman or Docker.", "Commands run in bubblewrap."
    else:
        sandbox = Container(settings, name)
        remedy = f"Run `{name} pull {sandbox.image}`, or set STEERBOT_SANDBOX_IMAGE."
        finding = f"Commands run in {name}, in the image {sandbox.image}."
    output, job = bytearray(), Job("steerbot-probe", ["true"], "/", {"HOME": "/"}, sandbox.shown)
    try:
        async with asyncio.timeout(PROBE_TIMEOUT), sandbox.start(job, CAPTURED) as child:
            await collect(child, output, 2**20)
        if await child.kill():
            raise WorkspaceError(output.decode(errors="replace")[-300:])
    except (WorkspaceError, TimeoutError) as error:
        raise WorkspaceError(f"{' '.join(str(error).split()).rstrip('.') or 'it does not answer'}. {remedy}") from None
    sandbox.finding = finding
    return sandbox
