"""Which of the host's paths a workspace may not read, and which it may not change. All calls block."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from bot.workspace.base import WorkspaceSpec

_PATH_SETTING = re.compile(r'^\s*(hookspath|path)\s*=\s*"?([^"\n;#]+)', re.IGNORECASE | re.MULTILINE)


@dataclass(frozen=True, slots=True)
class Restrictions:
    spec: WorkspaceSpec
    root: Path
    data_dir: Path

    def hidden(self) -> list[Path]:
        """Both a link and its target. The data folder holds every thread's files and the database."""
        named = [self._absolute(path) for path in self.spec.hidden]
        targets = [path.resolve() for path in named]
        return list(dict.fromkeys((*named, *targets, self.data_dir)))

    def protected(self) -> list[Path]:
        paths = [self._absolute(path) for path in self.spec.protected]
        if self.spec.in_place:
            paths += git_controls(self.root, git_folders(self.root))
        return paths

    def trusted_by_host(self) -> list[Path]:
        """Those in the workspace whose guards come off when the host replaces them."""
        restricted = self.protected() + self.hidden()
        shadowed = self.folders_that_people_save_in()
        return [path for path in restricted if path.is_relative_to(self.root) and path.parent not in shadowed]

    def folders_that_people_save_in(self) -> set[Path]:
        """Those of the project's own protected files, which are named relative to it."""
        return {self._absolute(path).parent for path in self.spec.protected if not path.is_absolute()} - {self.root}

    def relative(self, paths: Iterable[Path]) -> tuple[str, ...]:
        """Those of `paths` that are in the workspace, from its root."""
        return tuple(str(path.relative_to(self.root)) for path in paths if path.is_relative_to(self.root))

    def _absolute(self, path: Path) -> Path:
        """With every link resolved but the last."""
        path = self.root / path
        return Path(os.path.realpath(path.parent), path.name)


def git_folders(project: Path, *, may_be_bare: bool = False) -> list[Path]:
    """Where a repository keeps its history, then the folder of its own that a linked work tree has; or none."""
    git = project / ".git"
    if git.is_file():
        pointer = git.read_text(errors="replace").removeprefix("gitdir:").strip()
        git = (project / pointer).resolve()
    elif may_be_bare and not (git / "config").is_file():
        git = project
    is_linked_work_tree = git.parent.name == "worktrees"
    folders = [git.parent.parent, git] if is_linked_work_tree else [git]
    return folders if (folders[0] / "config").is_file() else []


def git_controls(project: Path, folders: Sequence[Path]) -> list[Path]:
    """The paths that decide what git runs, whether they exist or not. No sandbox can add to this list or shorten it."""
    controls = []
    if project / ".git" not in folders:
        controls.append(project / ".git")
    if folders:
        common = folders[0]
        controls += [common / name for name in ("hooks", "config", "modules", "worktrees")]
        controls += _linked_hooks(common)
        controls += _configured_paths(project, common)
    for folder in folders:
        controls += [folder / "config.worktree", folder / "commondir"]
    return controls


def _linked_hooks(git: Path) -> list[Path]:
    links = [hook for hook in git.glob("hooks/*") if hook.is_symlink()]
    return [Path(os.path.normpath(link.parent / link.readlink())) for link in links]


def _configured_paths(project: Path, git: Path) -> list[Path]:
    """The included files, which are named from the git folder, and the hooks' folder, named from the project."""
    paths = []
    for key, value in _PATH_SETTING.findall((git / "config").read_text(errors="replace")):
        base = git if key.lower() == "path" else project
        paths.append(Path(os.path.normpath(base / Path(value.strip()).expanduser())))
    return paths
