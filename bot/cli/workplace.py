"""Where `steerbot chat` and `steerbot run` work: in the current folder, or in a workspace of the thread's own.

A thread that works in a folder is on a platform named after it, so no process started elsewhere takes it up. Each
such platform has one sandbox and one store of checkpoints, which only the process that holds it can use.
"""

import itertools
import sys
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from bot.app.configuration import Configuration
from bot.app.host import Host
from bot.app.resolver import Program
from bot.cli import homes
from bot.cli.keyboard import confirm
from bot.cli.terminal import Terminal, numbered
from bot.core.errors import SetupError
from bot.core.inputs import TERMINAL, ThreadRef
from bot.core.spec import sandbox_name

ROLES = "roles"
_TERMINALS_SEARCHED = 16  # of each kind; a higher number is used only while that many are open at once


@dataclass(frozen=True, slots=True)
class Workplace:
    folder: Path  # the current one
    in_place: bool

    @classmethod
    def chosen(cls, configuration: Configuration, here: bool | None) -> Self:
        folder = Path.cwd()
        if here and (objection := _objection_to(folder, configuration)):
            raise SetupError(f"steerbot will not work in {folder}: {objection}. Change to a project's folder first.")
        return cls(folder, bool(here))

    @classmethod
    async def offered(cls, configuration: Configuration) -> Self:
        """Asks a person who is at a terminal in a repository, unless the settings name a project."""
        folder = Path.cwd()
        is_worth_asking = _repository_of(folder) and not configuration.channel(TERMINAL).project
        # An agent that changes steerbot's own code would have it run outside the sandbox.
        is_safe = not _objection_to(folder, configuration) and not Path(__file__).is_relative_to(folder)
        has_person = sys.stdin and sys.stdin.isatty() and sys.stdout.isatty()
        question = f"Work on the files in {folder}? /undo takes changes back."
        return cls(folder, bool(is_worth_asking and is_safe and has_person and await confirm(question)))

    @property
    def program(self) -> Program:
        return Program(folders={str(self.folder)}, folder_of=self._folder_of)

    def platform(self, kind: str) -> str:
        """To be numbered."""
        return f"{sandbox_name(str(self.folder))}-{kind}" if self.in_place else kind

    @asynccontextmanager
    async def terminal(
        self, host: Host, kind: str, first: Iterable[str] = (), **options: Any
    ) -> AsyncIterator[Terminal]:
        """As `Terminal.attach`, with the names in `first` and then the numbered ones of that kind."""
        elsewhere = await homes.used_elsewhere(host)
        names = (name for name in itertools.chain(first, numbered(self.platform(kind))) if name not in elsewhere)
        async with Terminal.attach(host, names, **options) as terminal:
            await homes.claim(host, terminal.thread.state.ref.platform)
            yield terminal

    def describe(self, configuration: Configuration) -> str:
        repository = _repository_of(self.folder)
        if self.in_place:
            is_below_the_top = repository and repository != self.folder
            return f"Working in {self.folder}." + (f" For git, start in {repository}." if is_below_the_top else "")
        has_project = configuration.channel(TERMINAL).project
        where = "a separate copy of the configured project" if has_project else "a separate workspace"
        return f"Working in {where}, not in {self.folder}. For this folder's files, start with --here."

    async def latest_thread(self, host: Host, here: bool | None) -> tuple["Workplace", ThreadRef]:
        """The latest conversation in this folder or in a separate workspace, or only where `here` says."""
        places = [Workplace(self.folder, in_place) for in_place in (True, False) if here in (None, in_place)]
        elsewhere = await homes.used_elsewhere(host)
        place_of = {
            platform: place
            for place in places
            for kind in (TERMINAL, ROLES)
            for platform in itertools.islice(
                (name for name in numbered(place.platform(kind)) if name not in elsewhere), _TERMINALS_SEARCHED
            )
        }
        ref = await host.engine.latest_on(list(place_of))
        if ref is None:
            raise SetupError("There is no earlier conversation here to continue. Leave out --continue.")
        return place_of[ref.platform], ref

    def _folder_of(self, ref: ThreadRef) -> str:
        return str(self.folder) if ref.platform.startswith(f"{sandbox_name(str(self.folder))}-") else ""


def _repository_of(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), None)


def _objection_to(folder: Path, configuration: Configuration) -> str:
    if Path.home().resolve().is_relative_to(folder):
        return "that would open your whole home folder, keys included, to the agent"
    if folder.is_relative_to(configuration.settings.data_dir.resolve()):
        return "it is part of the bot's data folder"
    return ""
