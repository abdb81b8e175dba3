"""The three folders that a thread's commands can change, and which of them holds a tree's path."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from bot.workspace.base import HOME
from bot.workspace.folder import Folder, Location

TMP = "/tmp"


@dataclass(frozen=True, slots=True)
class Areas:
    files: Folder
    home: Folder
    tmp: Folder

    @classmethod
    def of(cls, files: Folder, *, home: Path, tmp: Path) -> Self:
        return cls(files, Folder(home, HOME), Folder(tmp, TMP))

    def by_prefix(self) -> dict[str, Folder]:
        return {"": self.files, f"{HOME}/": self.home, f"{TMP}/": self.tmp}

    def locate(self, path: str) -> AbstractContextManager[Location]:
        """Following no link."""
        folder, relative = self._split(path)
        return folder.locate(relative, follow=False)

    def _split(self, path: str) -> tuple[Folder, str]:
        if not path.startswith("/"):
            return self.files, path
        folder = self.home if path.startswith(HOME) else self.tmp
        return folder, path.removeprefix(folder.inside).lstrip("/")
