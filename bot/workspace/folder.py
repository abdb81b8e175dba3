"""File access that cannot leave a folder.

Every step of a path is opened from the one before it without following links, and links are resolved here. So a
command that swaps a folder for a link at any moment gains nothing. All calls block.
"""

import fcntl
import os
import secrets
import signal
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import BinaryIO, NamedTuple

from bot.workspace.base import FileTooLargeError, WorkspaceError

MAX_LINKS = 40
MAX_DEPTH = 200
_LEASE_SECONDS = 2
AS_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_editing = threading.Lock()  # workers side by side must not lose one another's edits

SkipFolder = Callable[[str, int], bool]  # given a folder's relative path and its open parent


class Location(NamedTuple):
    parent: int  # the descriptor of the folder that holds it
    name: str
    relative: str  # its true path from the root


class WalkedEntry(NamedTuple):
    relative: str
    parent: int  # open only until the walk leaves that folder
    entry: os.DirEntry[str]


@dataclass(frozen=True, slots=True)
class Folder:
    root: Path
    inside: str  # where commands see it
    hidden: tuple[str, ...] = ()  # relative to the root, as is `protected`
    protected: Callable[[], Iterable[str]] = tuple
    require_room: Callable[[int], None] = lambda size: None  # raises `OSError`

    @contextmanager
    def locate(self, path: str, *, writing: bool = False, follow: bool = True) -> Iterator[Location]:
        """Where `path` leads, whether or not anything is there. Writing makes missing parents."""
        protected = tuple(self.protected()) if writing else ()
        opened: list[int] = []  # the root, then each folder in `names`
        names: list[str] = []
        last_name = "."
        links_followed = 0
        try:
            opened.append(os.open(self.root, AS_FOLDER))
            pending = self._steps(path, asked=path)
            while pending:
                name = pending.pop()
                if name == "..":
                    if not names:
                        raise self._outside(path)
                    names.pop()
                    os.close(opened.pop())
                    continue
                self._check_access("/".join((*names, name)), protected)
                target = _link_target(name, opened[-1]) if follow else None
                if target:
                    links_followed += 1
                    if links_followed > MAX_LINKS:
                        raise WorkspaceError(f"{path} is a loop of symbolic links.")
                    pending += self._steps(target, asked=path)
                    if target.startswith("/"):
                        pending += [".."] * len(names)  # taken first, they lead back to the root
                elif pending:
                    if writing:
                        with suppress(FileExistsError):
                            os.mkdir(name, dir_fd=opened[-1])
                    opened.append(os.open(name, AS_FOLDER, dir_fd=opened[-1]))
                    names.append(name)
                else:
                    last_name = name
            relative = os.path.normpath("/".join((*names, last_name)))
            yield Location(opened[-1], last_name, relative)
        except OSError as error:
            raise WorkspaceError(f"{path}: {error.strerror}.") from None
        finally:
            for descriptor in opened:
                os.close(descriptor)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self.locate(path) as (parent, name, _), open_regular(name, parent) as file:
            yield file

    def exists(self, path: str) -> bool:
        try:
            with self.locate(path) as (parent, name, _):
                os.lstat(name, dir_fd=parent)
        except WorkspaceError:
            return False
        return True

    def size(self, path: str) -> int:
        with self.open(path) as file:
            return size_of(file)

    def read(self, path: str, limit: int) -> bytes:
        with self.open(path) as file:
            return file.read(min(limit, size_of(file)))

    def write(self, path: str, data: bytes | BinaryIO) -> None:
        with self.locate(path, writing=True) as (parent, name, _):
            self.require_room(len(data) if isinstance(data, bytes) else data.seek(0, os.SEEK_END))
            mode = None
            with suppress(FileNotFoundError), open_regular(name, parent) as old:
                mode = os.fstat(old.fileno()).st_mode & 0o777
            replace(name, parent, partial(write_all, data), mode)

    def edit(self, path: str, change: Callable[[bytes], bytes], limit: int) -> None:
        with _editing:
            with self.open(path) as file:
                size = size_of(file)
                if size > limit:
                    raise FileTooLargeError(path, size)
                old = file.read(size)
            self.write(path, change(old))

    def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """The file is changed where it lies, never replaced.

        An editor that saves by renaming therefore always wins, and one that writes into the file waits for the lease.
        """
        with self.locate(path, writing=True) as (parent, name, _):
            descriptor = _open_if_regular(name, parent, os.O_RDWR)
            with os.fdopen(descriptor, "r+b", buffering=0) as file:
                _lease(descriptor)
                old = file.read()
                new = change(old)
                if new != old:
                    # Padded, so that a crash before the truncation leaves nothing of the old text.
                    os.pwrite(descriptor, new.ljust(len(old), b"\n"), 0)
                    file.truncate(len(new))

    def walk(self, path: str, skip: SkipFolder) -> Iterator[WalkedEntry]:
        """Each entry under `path`, parents first, following no link."""
        with self.locate(path) as (parent, name, relative):
            prefix = "" if relative == "." else f"{relative}/"
            yield from self._walk(name, parent, prefix, skip)

    def _walk(self, name: str, parent: int, prefix: str, skip: SkipFolder) -> Iterator[WalkedEntry]:
        if prefix.count("/") > MAX_DEPTH:
            outermost = "/".join(prefix.split("/")[:3])
            raise WorkspaceError(f"Folders are nested over {MAX_DEPTH} deep in {outermost}. Remove them.")
        folder = os.open(name, AS_FOLDER, dir_fd=parent)
        try:
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
                relative = prefix + entry.name
                is_folder = entry.is_dir(follow_symlinks=False)
                if is_under(relative, self.hidden) or (is_folder and skip(relative, folder)):
                    continue
                yield WalkedEntry(relative, folder, entry)
                if is_folder:
                    with suppress(FileNotFoundError):  # a running command removed it
                        yield from self._walk(entry.name, folder, f"{relative}/", skip)
        finally:
            os.close(folder)

    def _steps(self, path: str, *, asked: str) -> list[str]:
        """The names in a path, last first. An error names the path that was `asked` for, never a link's target."""
        if "\0" in path:
            raise WorkspaceError("A path cannot hold a NUL character.")
        if path.startswith("/"):
            roots = [root for root in (str(self.root), self.inside) if f"{path}/".startswith(f"{root}/")]
            if not roots:
                raise self._outside(asked)
            path = path.removeprefix(roots[0])
        return [name for name in reversed(path.split("/")) if name not in ("", ".")]

    def _check_access(self, relative: str, protected: tuple[str, ...]) -> None:
        if is_under(relative, self.hidden):
            raise WorkspaceError(f"{relative} is hidden by the operator, and cannot be read or changed.")
        if is_under(relative, protected):
            raise WorkspaceError(f"{relative} is protected, and cannot be changed. Ask a person to change it.")

    def _outside(self, path: str) -> WorkspaceError:
        return WorkspaceError(f"{path} leads outside the workspace. Use a path under {self.inside}.")


def is_under(relative: str, places: Iterable[str]) -> bool:
    # Letter case is ignored because some file systems ignore it.
    return any(f"{relative}/".casefold().startswith(f"{place}/".casefold()) for place in places)


def open_regular(name: str, parent: int) -> BinaryIO:
    # Without O_NONBLOCK, opening a pipe would wait for a writer.
    return os.fdopen(_open_if_regular(name, parent, os.O_RDONLY | os.O_NONBLOCK), "rb")


def size_of(file: BinaryIO) -> int:
    return os.fstat(file.fileno()).st_size


def printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def write_all(data: bytes | BinaryIO, descriptor: int) -> None:
    with os.fdopen(descriptor, "wb", closefd=False) as file:
        if isinstance(data, bytes):
            file.write(data)
            return
        data.seek(0)
        while piece := data.read(2**20):
            file.write(piece)


def replace(name: str, parent: int, fill: Callable[[int], None], mode: int | None) -> None:
    """Put a whole new file under `name`, or leave the old one. `fill` writes to its descriptor."""
    draft = f".steerbot-{secrets.token_hex(8)}"
    descriptor = os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent)
    try:
        if mode is not None:
            os.fchmod(descriptor, mode)
        fill(descriptor)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise
    finally:
        os.close(descriptor)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(dir=parent))
    try:
        yield folder
    finally:
        remove_tree(folder)


def remove_tree(path: Path) -> None:
    remove_at(str(path), None)


def remove_at(name: str, parent: int | None) -> None:
    """Remove whatever is there, however deep and whatever its modes. Nothing may be running in it."""
    try:
        if not stat.S_ISDIR(os.lstat(name, dir_fd=parent).st_mode):
            os.unlink(name, dir_fd=parent)
            return
    except FileNotFoundError:
        return
    # Only one folder is open at a time, since a command can nest more than a process may open.
    folder = _open_unlocked(name, parent)
    levels = [(name, _remove_files(folder))]
    try:
        while len(levels) > 1 or levels[0][1]:
            current, subfolders = levels[-1]
            above = folder
            if subfolders:
                child = subfolders.pop()
                folder = _open_unlocked(child, above)
                os.close(above)
                levels.append((child, _remove_files(folder)))
            else:
                folder = os.open("..", AS_FOLDER, dir_fd=above)
                os.close(above)
                os.rmdir(current, dir_fd=folder)
                levels.pop()
    finally:
        os.close(folder)
    os.rmdir(name, dir_fd=parent)


def _open_unlocked(name: str, parent: int | None) -> int:
    try:
        folder = os.open(name, AS_FOLDER, dir_fd=parent)
    except PermissionError:
        os.chmod(name, 0o700, dir_fd=parent)
        return os.open(name, AS_FOLDER, dir_fd=parent)
    with suppress(OSError):
        os.fchmod(folder, 0o700)
    return folder


def _remove_files(folder: int) -> list[str]:
    """Returns the names of the folders in it."""
    folders = []
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.name)
            else:
                os.unlink(entry.name, dir_fd=folder)
    return folders


def _open_if_regular(name: str, parent: int, flags: int) -> int:
    descriptor = os.open(name, flags | os.O_NOFOLLOW, dir_fd=parent)
    mode = os.fstat(descriptor).st_mode
    if not stat.S_ISREG(mode):
        os.close(descriptor)
        raise OSError(0, "Is a folder, not a file" if stat.S_ISDIR(mode) else "Not a regular file")
    return descriptor


def _lease(descriptor: int) -> None:
    """Waits until nobody else has the file open; from then until it is closed, the kernel holds back their `open`."""
    if sys.platform == "linux":
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)  # the default, SIGIO, would end this process
        deadline = time.monotonic() + _LEASE_SECONDS
        with suppress(OSError):  # not every file system has leases
            while time.monotonic() < deadline:
                with suppress(BlockingIOError):
                    fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
                    return
                time.sleep(0.01)


def _link_target(name: str, parent: int) -> str | None:
    try:
        return os.readlink(name, dir_fd=parent)
    except OSError:
        return None
