"""One connection from a bot. It ends if the bot falls silent, and every process that it started is then dead."""

import asyncio
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from inspect import getmembers, iscoroutinefunction

from bot.concurrency import in_own_thread
from bot.config.settings import Settings
from bot.workspace.base import WorkspaceError, WorkspaceSpec
from bot.workspace.kubernetes.contract import (
    DATA,
    SILENCE_SECONDS,
    SKILLS,
    VERSION,
    Guard,
    Note,
    Opening,
    Role,
)
from bot.workspace.kubernetes.fingerprints import Fingerprints
from bot.workspace.kubernetes.keeper import probing
from bot.workspace.kubernetes.keeper.calls import WorkspaceCalls, lay_out
from bot.workspace.kubernetes.keeper.doors import Doors
from bot.workspace.kubernetes.keeper.guarding import Guarding
from bot.workspace.kubernetes.keeper.launcher import PodLauncher
from bot.workspace.kubernetes.keeper.siblings import Sibling, Usher
from bot.workspace.kubernetes.keeper.streams import CHUNK_BYTES, Streams
from bot.workspace.kubernetes.link import Link, pack
from bot.workspace.local import LocalWorkspace
from bot.workspace.shelving.cargo import Cargo


@dataclass(slots=True)
class Kept:
    """What lasts from one connection to the next."""

    ushers: Mapping[Role, Usher]
    guarding: Guarding
    cargo: Cargo
    fingerprints: Fingerprints
    link: Link | None = None
    workspace: LocalWorkspace | None = None  # once its files have been brought

    def mask(self, text: str) -> str:
        return self.fingerprints(text)


class Visit:
    def __init__(self, kept: Kept, reader: asyncio.StreamReader, writer: asyncio.WriteTransport) -> None:
        self._kept = kept
        self._reader = reader
        self._streams = Streams()
        self.link = Link(writer.write, {"pull": self._streams.pull, "push": self._streams.push})
        self._doors = Doors(self.link, self._streams)
        self._calls: WorkspaceCalls | None = None
        self._saving = asyncio.Lock()
        self._deadline = asyncio.timeout(SILENCE_SECONDS)
        served = (self.hello, self.beat, self.learn, self.open, self.ready, self.note, self.save)
        self.link.handlers |= {
            call.__name__: call for call in (*served, probing.reaches, probing.listen, probing.inspect)
        }
        self.link.handlers["close_door"] = self._doors.close

    async def attend(self) -> None:
        self._kept.link = self.link
        try:
            with suppress(TimeoutError, OSError):
                async with self._deadline:
                    while data := await self._reader.read(CHUNK_BYTES):
                        self.link.feed(data)
        finally:
            self.link.close("has lost its bot")
            await self.link.until_quiet()
            if self._calls:
                await self._calls.stop_sharing()
            await self._doors.close_all()

    async def hello(self) -> tuple[int, float]:
        return VERSION, time.monotonic()

    async def beat(self, until: float) -> float:
        """By this side's clock, as an earlier reply gave it, so that a beat which is delayed gains no time."""
        self._deadline.reschedule(until)
        return time.monotonic()

    async def learn(self, fingerprints: Fingerprints) -> None:
        self._kept.fingerprints = fingerprints

    async def open(self, opening: Opening) -> None:
        kept = self._kept
        if kept.workspace is None:
            await kept.cargo.bring()
            await in_own_thread(lambda: lay_out(opening.skills, SKILLS))
        settings = Settings.model_construct(
            data_dir=DATA,
            sandbox_memory_mb=opening.memory_mb,
            sandbox_disk_mb=opening.disk_mb,
            sandbox_processes=opening.processes,
        )
        spec = WorkspaceSpec(
            project=opening.project,
            git_name=opening.git_name,
            git_email=opening.git_email,
            skill_folders=(SKILLS,) if opening.skills else (),
        )
        siblings = {role: Sibling(settings, usher) for role, usher in kept.ushers.items()}
        launcher = PodLauncher(
            siblings, spec, name=opening.name, mask=kept.mask, doors=self._doors, guarding=kept.guarding
        )
        launcher.is_confined = opening.is_confined
        workspace = LocalWorkspace(launcher, kept.cargo.projects)
        await workspace.prepare()
        await workspace.exists(".")  # which brings a project's files
        kept.workspace = workspace
        calls = self._calls = WorkspaceCalls(
            workspace, launcher, link=self.link, streams=self._streams, doors=self._doors
        )
        self.link.handlers |= dict(getmembers(calls, iscoroutinefunction))

    async def ready(self, role: Role, protected: tuple[str, ...]) -> tuple[bool, list[Guard]]:
        """Whether that container can run a command, once it has started, and the mounts of a pod in which it could."""
        guarding = self._kept.guarding
        needed = await asyncio.to_thread(guarding.fit, protected)
        if guarding.paths is None:
            return False, needed
        await self._kept.ushers[role].has_come.wait()
        is_worn = any(usher.has_gone for usher in self._kept.ushers.values())  # no container is started again
        return not is_worn, needed

    async def note(self, at: float) -> Note:
        workspace = self._kept.workspace
        if workspace is None:
            raise WorkspaceError("The pod has no files yet.")
        own_skills = tuple(skill for skill in await workspace.skills() if not skill.path.startswith("/"))
        return Note(at, await workspace.instructions(), own_skills, workspace.facts)

    async def save(self, at: float) -> None:
        async with self._saving:
            await self._kept.cargo.save(pack(await self.note(at)))
