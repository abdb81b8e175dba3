"""What it takes to keep the paths that people have protected from change. All calls block."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bot.workspace.base import WorkspaceError
from bot.workspace.folder import Folder


def to_cover(root: Path, protected: Sequence[str]) -> list[Path]:
    """The paths for a sandbox to mount read-only."""
    return [_last_step(root, path) for path in protected]


def _last_step(root: Path, path: str) -> Path:
    """A file that stands where a folder is named is covered in the path's place, so it cannot become that folder."""
    step = root
    for name in path.split("/"):
        step /= name
        if step.is_symlink():  # nothing can be mounted on one, so a command could point it elsewhere
            raise WorkspaceError(
                f"{path} is protected, but {step.relative_to(root)} is a symbolic link, which a sandbox cannot guard. "
                "No command runs until a person lifts that protection. They can protect the link's target instead."
            )
        if step.exists() and not step.is_dir():
            break
    return step


def with_targets(folder: Folder, protected: Sequence[str]) -> list[str]:
    """For file tools, which could otherwise reach a protected link's target by its own name."""
    paths = list(protected)
    for path in protected:
        with suppress(WorkspaceError), folder.locate(path) as found:
            paths.append(found.relative)
    return paths


def require_none(protected: Sequence[str]) -> None:
    if protected:
        raise WorkspaceError(
            f"There is no sandbox to keep a process from changing {', '.join(protected)}, so none runs until a person "
            "lifts that protection. File tools still work."
        )
