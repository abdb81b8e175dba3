"""The three folders that a thread's commands can change, and which of them holds a tree's path."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bot.workspace.base import HOME, INSIDE
from bot.workspace.folder import Folder, Location
from bot.workspace.layout import Layout

TMP = "/tmp"
ROOTS = (HOME, TMP)  # their entries in a tree


@dataclass(frozen=True, slots=True)
class Areas:
    files: Folder
    home: Folder
    tmp: Folder
    former_stamps: Path

    @classmethod
    def of(cls, layout: Layout, files: Folder | None = None) -> Self:
        files = files or Folder(layout.files, INSIDE)
        return cls(files, Folder(layout.command_home, HOME), Folder(layout.tmp, TMP), layout.former_stamps)

    def by_prefix(self) -> dict[str, Folder]:
        return {"": self.files, f"{HOME}/": self.home, f"{TMP}/": self.tmp}

    def locate(self, path: str) -> AbstractContextManager[Location]:
        """Following no link."""
        folder, relative = self._split(path)
        return folder.locate(relative, follow=False)

    def host_path(self, path: str) -> str:
        """Only for where no command is running, which could put a link on the way."""
        folder, relative = self._split(path)
        return f"{folder.root}/{relative}"

    def _split(self, path: str) -> tuple[Folder, str]:
        if not path.startswith("/"):
            return self.files, path
        folder = self.home if path.startswith(HOME) else self.tmp
        return folder, path.removeprefix(folder.inside).lstrip("/")
