"""Keeping a sandbox from the files that the host trusts, inside folders that the sandbox can otherwise change."""

import asyncio
import fcntl
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bot.workspace.base import WorkspaceError
from bot.workspace.process import Child
from bot.workspace.sandbox import Mount

PLACEHOLDER = stat.S_ISVTX | 0o705  # the mode by which one is known, after a crash too
WATCH_INTERVAL = 0.02
_SETTING = re.compile(r'^\s*(hookspath|path)\s*=\s*"?([^"\n;#]+)', re.IGNORECASE | re.MULTILINE)


def git_folders(project: Path, *, may_be_bare: bool = False) -> list[Path]:
    """Where a repository keeps its history, then the folder of its own that a linked work tree has; or none."""
    git = project / ".git"
    if git.is_file():
        git = (project / git.read_text(errors="replace").removeprefix("gitdir:").strip()).resolve()
    elif may_be_bare and not (git / "config").is_file():
        git = project
    folders = [git.parent.parent, git] if git.parent.name == "worktrees" else [git]
    return folders if (folders[0] / "config").is_file() else []


def git_controls(project: Path, folders: Sequence[Path]) -> list[Path]:
    """The paths that decide what git runs, whether they exist or not. No sandbox can add to this list or shorten it."""
    controls = [] if project / ".git" in folders else [project / ".git"]
    if folders:
        controls += [folders[0] / name for name in ("hooks", "config", "modules", "worktrees")]
        links = filter(Path.is_symlink, folders[0].glob("hooks/*"))
        controls += [Path(os.path.normpath(link.parent / link.readlink())) for link in links]
        for key, value in _SETTING.findall((folders[0] / "config").read_text(errors="replace")):
            base = folders[0] if key.lower() == "path" else project
            controls.append(Path(os.path.normpath(base / Path(value.strip()).expanduser())))
    return controls + [folder / name for folder in folders for name in ("config.worktree", "commondir")]


@contextmanager
def guarded(mounts: list[Mount], protected: list[Path], hidden: list[Path], blanks: Path) -> Iterator[list[Mount]]:
    """`mounts`, and those that make paths read-only or blank wherever they would show."""
    with ExitStack() as stack:
        for mount in mounts:
            if mount.writable and (paths := [path for path in protected + hidden if _holds(mount, path)]):
                stack.enter_context(placeholders(mount.source, paths))
        yield _cover(mounts, protected, hidden, blanks)


def _cover(mounts: list[Mount], protected: list[Path], hidden: list[Path], blanks: Path) -> list[Mount]:
    added: dict[str, Mount] = {}
    for path, hide in [(path, False) for path in protected] + [(path, True) for path in hidden]:
        for mount in mounts:
            if not _holds(mount, path) or not (mount.writable or (hide and path.exists())):
                continue
            relative = path.relative_to(mount.source)
            way_down = [*reversed(relative.parents[:-1]), relative] if mount.writable else []
            for step in way_down:
                source, place = mount.source / step, f"{mount.place}/{step}"
                if source.is_symlink():
                    raise WorkspaceError(f"{source} is a symbolic link, which cannot be protected. Put a copy there.")
                if not source.exists():
                    _hold_place(source)
                # A mount point cannot be renamed, so no folder on the way can be swapped for another.
                added.setdefault(place, Mount(source, True, place))
            place = f"{mount.place}/{relative}"
            stand_in = blanks / ("folder" if path.is_dir() else "file")
            added[place] = Mount(stand_in if hide else path, False, place)
    # Nothing may be made writable inside what is read-only, and there is nothing to cover inside a blank.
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
            for path in (step for guarded in paths for step in (guarded, *guarded.parents)):
                with suppress(OSError):
                    if stat.S_IMODE(path.lstat().st_mode) == PLACEHOLDER:
                        path.rmdir() if path.is_dir() else path.unlink()
        os.close(lock)


def identities(paths: Sequence[Path]) -> dict[Path, int]:
    found = {}
    for path in paths:
        with suppress(OSError):
            found[path] = path.lstat().st_ino
    return found


async def kill_when_replaced(child: Child, guarded: dict[Path, int]) -> None:
    """A mount holds on to a file, not its name, so it comes off when the host saves the file by renaming another."""
    while not (replaced := guarded.items() - identities(list(guarded)).items()):  # noqa: ASYNC110
        await asyncio.sleep(WATCH_INTERVAL)
    child.breach = f"{min(replaced)[0].name} was replaced while it ran, which lifts the file's guard. Run it again"
    child.signal()


def _holds(mount: Mount, path: Path) -> bool:
    return str(path).startswith(f"{mount.source}/")


def _hold_place(path: Path) -> None:
    """Only what exists can be mounted on. An empty folder is what git will not commit."""
    if path.name in ("commondir", "config.worktree"):  # git reads these, so they say what their absence would
        path.write_text(".\n" if path.name == "commondir" else "")
    else:
        path.mkdir()
    path.chmod(PLACEHOLDER)
