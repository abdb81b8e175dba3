"""Keeping a sandbox from the files that the host trusts, inside folders that the sandbox can otherwise change."""

import fcntl
import os
import re
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from bot.workspace.sandbox import Mount
from bot.workspace.spec import WorkspaceError

PLACEHOLDER = stat.S_ISVTX | 0o555  # the mode by which one is known, after a crash too
_SETTING = re.compile(r'^\s*(hookspath|path)\s*=\s*"?([^"\n;#]+)', re.IGNORECASE | re.MULTILINE)


def git_folder(project: Path) -> Path:
    """Where a checkout, a linked work tree or a bare repository keeps its history."""
    git = project / ".git"
    if git.is_file():
        own = (project / git.read_text().removeprefix("gitdir:").strip()).resolve()
        return own.parent.parent if own.parent.name == "worktrees" else own
    return project if (project / "HEAD").is_file() and not git.exists() else git


def git_controls(project: Path) -> list[Path]:
    """The paths that decide what git runs for a project, whether they exist or not."""
    git = git_folder(project)
    if not (git / "HEAD").exists():
        return [project / ".git"]
    controls = [project / ".git"] if (project / ".git").is_file() else []
    controls += [tree / name for tree in git.glob("worktrees/*") for name in ("commondir", "config.worktree")]
    pending = [git]
    while pending:
        folder = pending.pop()
        if not (folder / "HEAD").exists():
            pending += [module for module in folder.glob("*/") if not module.is_symlink()]
            continue
        pending += folder.glob("modules")
        controls += [folder / name for name in ("hooks", "config", "config.worktree", "commondir")]
        with suppress(FileNotFoundError):
            for key, value in _SETTING.findall((folder / "config").read_text(errors="replace")):
                base = folder if key.lower() == "path" else project
                controls.append(Path(os.path.normpath(base / Path(value.strip()).expanduser())))
    return controls


def guard(mounts: Sequence[Mount], protected: Iterable[Path], hidden: Iterable[Path], blanks: Path) -> list[Mount]:
    """`mounts`, then those that make paths read-only or blank wherever they would show."""
    added: dict[str, Mount] = {}
    for path, hide in (*((path, False) for path in protected), *((path, True) for path in hidden)):
        text = str(path)
        for mount in mounts:
            if not text.startswith(f"{mount.source}/") or not (mount.writable or (hide and path.exists())):
                continue
            relative = path.relative_to(mount.source)
            for step in (*reversed(relative.parents[:-1]), relative) if mount.writable else ():
                source, place = mount.source / step, f"{mount.place}/{step}"
                if source.is_symlink():
                    raise WorkspaceError(f"{source} is a symbolic link, which cannot be protected. Put a copy there.")
                if not source.exists():
                    _hold_place(source)
                # A mount point cannot be renamed, so no folder on the way can be swapped for another.
                added.setdefault(place, Mount(source, True, place))
            place = f"{mount.place}/{relative}"
            added[place] = Mount(blanks / ("folder" if path.is_dir() else "file") if hide else path, False, place)
    closed = tuple(f"{place}/" for place, mount in added.items() if not mount.writable)
    blank = tuple(f"{place}/" for place, mount in added.items() if mount.source.parent == blanks)
    kept = (mount for place, mount in added.items() if not place.startswith(closed if mount.writable else blank))
    return sorted((*mounts, *kept), key=lambda mount: mount.place.count("/"))


@contextmanager
def placeholders(folder: Path, paths: Sequence[Path]) -> Iterator[None]:
    """Placeholders in `folder` last as long as anyone is in this block, since removing one undoes its mounts."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    finally:
        with suppress(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in (step for path in paths for step in (path, *path.parents)):
                with suppress(OSError):
                    if is_placeholder(path.lstat().st_mode):
                        path.rmdir() if path.is_dir() else path.unlink()
        os.close(lock)


def is_placeholder(mode: int) -> bool:
    return stat.S_IMODE(mode) & ~stat.S_IWUSR == PLACEHOLDER


def _hold_place(path: Path) -> None:
    """Only what exists can be mounted on. An empty folder is what git will not commit."""
    if path.name in ("commondir", "config.worktree"):  # git reads these, so they say what their absence would
        path.write_text(".\n" if path.name == "commondir" else "")
    else:
        path.mkdir()
    path.chmod(PLACEHOLDER | stat.S_IWUSR)
