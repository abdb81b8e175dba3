"""Keeping a sandbox from the files that the host trusts, inside folders that the sandbox can otherwise change."""

import asyncio
import fcntl
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bot.workspace.base import WorkspaceError
from bot.workspace.inodes import inodes
from bot.workspace.process import Started
from bot.workspace.sandbox import Mount

PLACEHOLDER_MODE = stat.S_ISVTX | 0o705  # by which a placeholder is known, after a crash too
WATCH_INTERVAL = 0.02
# Git reads these files, so their placeholders say what their absence would.
_NEUTRAL_CONTENTS = {"commondir": ".\n", "config.worktree": ""}
_making_placeholder = threading.Lock()  # commands that start side by side need the same ones


@contextmanager
def guarded(mounts: list[Mount], *, protected: list[Path], hidden: list[Path], blanks: Path) -> Iterator[list[Mount]]:
    """`mounts`, and those that make paths read-only or blank wherever they would show."""
    with ExitStack() as stack:
        for mount in mounts:
            if not mount.writable:
                continue
            paths = [path for path in protected + hidden if _holds(mount, path)]
            if paths:
                stack.enter_context(placeholders(mount.source, paths))
        guards = _guard_mounts(mounts, protected=protected, hidden=hidden, blanks=blanks)
        yield sorted((*mounts, *guards), key=lambda mount: mount.place.count("/"))


def _guard_mounts(mounts: list[Mount], *, protected: list[Path], hidden: list[Path], blanks: Path) -> list[Mount]:
    guards: dict[str, Mount] = {}  # by place

    def cover(mount: Mount, path: Path, *, hide: bool) -> None:
        relative = path.relative_to(mount.source)
        if mount.writable:
            for pin in _pins(mount, relative):
                guards.setdefault(pin.place, pin)
        source = path
        if hide:
            source = blanks / ("folder" if path.is_dir() else "file")
        place = f"{mount.place}/{relative}"
        guards[place] = Mount(source, target=place)

    for path in protected:
        for mount in mounts:
            if mount.writable and _holds(mount, path):
                cover(mount, path, hide=False)
    for path in hidden:
        for mount in mounts:
            if _holds(mount, path) and (mount.writable or path.exists()):
                cover(mount, path, hide=True)
    return _without_nested(list(guards.values()), blanks)


def _pins(mount: Mount, relative: Path) -> Iterator[Mount]:
    """A mount for each step down to a path. A mount point cannot be renamed, so none can be swapped for another."""
    for step in (*reversed(relative.parents[:-1]), relative):
        source = mount.source / step
        if source.is_symlink():
            raise WorkspaceError(f"{source} is a symbolic link, which cannot be protected. Put a copy there.")
        _ensure_exists(source)
        yield Mount(source, writable=True, target=f"{mount.place}/{step}")


def _without_nested(guards: list[Mount], blanks: Path) -> list[Mount]:
    """Nothing may be made writable inside what is read-only, and there is nothing to cover inside a blank."""
    read_only = tuple(f"{guard.place}/" for guard in guards if not guard.writable)
    blanked = tuple(f"{guard.place}/" for guard in guards if guard.source.parent == blanks)
    kept = []
    for guard in guards:
        ruled_out_under = read_only if guard.writable else blanked
        if not guard.place.startswith(ruled_out_under):
            kept.append(guard)
    return kept


def _holds(mount: Mount, path: Path) -> bool:
    return str(path).startswith(f"{mount.source}/")


@contextmanager
def placeholders(folder: Path, paths: Sequence[Path]) -> Iterator[None]:
    """Placeholders in `folder` last as long as anyone is in this block, since removing one undoes its mounts."""
    lock = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(lock, fcntl.LOCK_SH)
        yield
    finally:
        with suppress(BlockingIOError):  # someone else is still in the block, and will remove them
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            for path in paths:
                for step in (path, *path.parents):
                    _remove_if_placeholder(step)
        os.close(lock)


def _ensure_exists(path: Path) -> None:
    """Only what exists can be mounted on. The placeholder is an empty folder, which git will not commit."""
    with _making_placeholder:
        if path.exists():
            return
        if path.name in _NEUTRAL_CONTENTS:
            path.write_text(_NEUTRAL_CONTENTS[path.name])
        else:
            path.mkdir()
        path.chmod(PLACEHOLDER_MODE)


def _remove_if_placeholder(path: Path) -> None:
    with suppress(OSError):
        if stat.S_IMODE(path.lstat().st_mode) != PLACEHOLDER_MODE:
            return
        if path.is_dir():
            path.rmdir()
        else:
            path.unlink()


async def kill_when_replaced(child: Started, watched: dict[Path, int]) -> None:
    """A mount holds on to a file, not its name, so it comes off when the host saves the file by renaming another."""
    while True:
        present = inodes(list(watched))
        replaced = [path for path, inode in watched.items() if present.get(path) != inode]
        if replaced:
            break
        await asyncio.sleep(WATCH_INTERVAL)
    child.kill_reason = f"{min(replaced).name} was replaced while it ran, which lifts the file's guard. Run it again"
    child.send_kill()
