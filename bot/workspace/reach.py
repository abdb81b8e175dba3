"""What file tools reach, as commands see it: the workspace, the sandbox's /tmp and the operator's skills."""

from functools import cached_property
from pathlib import Path

from bot.workspace import skills
from bot.workspace.areas import TMP
from bot.workspace.folder import Folder


class Reach:
    """All calls block."""

    def __init__(self, files: Folder, tmp: Folder | None, skill_folders: tuple[Path, ...]) -> None:
        """With no sandbox there is no `tmp`, since commands then have the host's."""
        self._files = files
        self._tmp = tmp
        self._skill_folders = skill_folders

    @cached_property
    def skills(self) -> list[Folder]:
        return skill_folders(self._skill_folders, in_sandbox=self._tmp is not None)

    def folder_of(self, path: str, *, writing: bool = False) -> Folder:
        """The workspace refuses a path that is in none of them."""
        if not path.startswith("/") or any(_is_in(path, str(it)) for it in (self._files.inside, self._files.root)):
            return self._files
        if self._tmp and _is_in(path, TMP):
            return self._tmp
        if writing:
            return self._files
        return next((folder for folder in self.skills if _is_in(path, folder.inside)), self._files)


def skill_folders(folders: tuple[Path, ...], *, in_sandbox: bool) -> list[Folder]:
    return [
        Folder(folder, f"{skills.SHOWN_AT}/{name}" if in_sandbox else str(folder))
        for name, folder in skills.operators_skill_folders(folders).items()
    ]


def _is_in(path: str, place: str) -> bool:
    return f"{path}/".startswith(f"{place}/")
