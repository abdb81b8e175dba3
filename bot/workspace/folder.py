"""File access that cannot leave a folder.

Every step of a path is opened from the one before it without following links, and links are resolved here. So a
command that swaps a folder for a link at any moment gains nothing. All calls block.
"""

import fcntl
import os
import secrets
import shutil
import signal
import stat
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from bot.workspace.base import WorkspaceError

MAX_LINKS = 40
MAX_DEPTH = 200
_LEASE_SECONDS = 2
DIRECTORY = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW


@dataclass(frozen=True, slots=True)
class Folder:
    root: Path
    inside: str  # where commands see it
    hidden: tuple[str, ...] = ()  # relative to the root, as is `protected`
    protected: Callable[[], Iterable[str]] = tuple

    @contextmanager
    def locate(self, path: str, *, writing: bool = False, follow: bool = True) -> Iterator[tuple[int, str, str]]:
        """The open parent, the last name and the true relative path of `path`. Writing makes missing parents."""
        names: list[str] = []
        opened: list[int] = []
        barred = tuple(self.protected()) if writing else ()
        try:
            opened.append(os.open(self.root, DIRECTORY))
            pending, links, last = self._steps(path, path), 0, "."
            while pending:
                name = pending.pop()
                if name == "..":
                    if not names:
                        raise self._outside(path)
                    names.pop()
                    os.close(opened.pop())
                    continue
                self._check("/".join((*names, name)), barred)
                if follow and (target := _link(name, opened[-1])):
                    if (links := links + 1) > MAX_LINKS:
                        raise WorkspaceError(f"{path} is a loop of symbolic links.")
                    pending += self._steps(target, path)
                    if target.startswith("/"):
                        pending += [".."] * len(names)  # taken first, they lead back to the root
                elif pending:
                    if writing:
                        with suppress(FileExistsError):
                            os.mkdir(name, dir_fd=opened[-1])
                    opened.append(os.open(name, DIRECTORY, dir_fd=opened[-1]))
                    names.append(name)
                else:
                    last = name
            yield opened[-1], last, os.path.normpath("/".join((*names, last)))
        except OSError as error:
            raise WorkspaceError(f"{path}: {error.strerror}.") from None
        finally:
            for descriptor in opened:
                os.close(descriptor)

    @contextmanager
    def open(self, path: str) -> Iterator[BinaryIO]:
        with self.locate(path) as (parent, name, _), open_regular(name, parent) as file:
            yield file

    def read(self, path: str, limit: int) -> bytes:
        with self.open(path) as file:
            return file.read(min(limit, os.fstat(file.fileno()).st_size))

    def write(self, path: str, data: bytes) -> None:
        with self.locate(path, writing=True) as (parent, name, _):
            mode = None
            with suppress(FileNotFoundError), open_regular(name, parent) as old:
                mode = os.fstat(old.fileno()).st_mode & 0o777
            replace(name, parent, [data], mode)

    def exists(self, path: str) -> bool:
        with suppress(WorkspaceError), self.locate(path) as (parent, name, _):
            return bool(os.lstat(name, dir_fd=parent))
        return False

    def rewrite(self, path: str, change: Callable[[bytes], bytes]) -> None:
        """The file is changed where it lies, never replaced.

        An editor that saves by renaming therefore always wins, and one that writes into the file waits for the lease.
        """
        with self.locate(path, writing=True) as (parent, name, _):
            descriptor = os.open(name, os.O_RDWR | os.O_NOFOLLOW, dir_fd=parent)
            with os.fdopen(descriptor, "r+b", buffering=0) as file:
                _lease(descriptor)
                old = file.read()
                new = change(old)
                if new != old:
                    os.pwrite(descriptor, new.ljust(len(old), b"\n"), 0)  # whole, even if the next line never runs
                    file.truncate(len(new))

    def walk(self, path: str, skip: Callable[[str, int], bool]) -> Iterator[tuple[str, int, os.DirEntry[str]]]:
        """Each entry under `path` with its relative path and open parent, parents first, following no link."""

        def visit(name: str, parent: int, prefix: str) -> Iterator[tuple[str, int, os.DirEntry[str]]]:
            if prefix.count("/") > MAX_DEPTH:
                raise WorkspaceError(f"Folders are nested over {MAX_DEPTH} deep in {prefix[:80]}. Remove them.")
            directory = os.open(name, DIRECTORY, dir_fd=parent)
            try:
                for entry in sorted(os.scandir(directory), key=lambda entry: entry.name):
                    relative, is_folder = prefix + entry.name, entry.is_dir(follow_symlinks=False)
                    if is_under(relative, self.hidden) or (is_folder and skip(relative, directory)):
                        continue
                    yield relative, directory, entry
                    if is_folder:
                        with suppress(FileNotFoundError):  # a running command removed it
                            yield from visit(entry.name, directory, relative + "/")
            finally:
                os.close(directory)

        with self.locate(path) as (parent, name, relative):
            yield from visit(name, parent, "" if relative == "." else relative + "/")

    def _steps(self, path: str, asked: str) -> list[str]:
        """The names in a path, last first."""
        if "\0" in path:
            raise WorkspaceError("A path cannot hold a NUL character.")
        if path.startswith("/"):
            base = next((base for base in (str(self.root), self.inside) if f"{path}/".startswith(f"{base}/")), None)
            if base is None:
                raise self._outside(asked)
            path = path[len(base) :]
        return [name for name in reversed(path.split("/")) if name not in ("", ".")]

    def _check(self, relative: str, barred: tuple[str, ...]) -> None:
        if is_under(relative, self.hidden):
            raise WorkspaceError(f"{relative} is hidden by the operator, and cannot be read or changed.")
        if is_under(relative, barred):
            raise WorkspaceError(f"{relative} is protected, and cannot be changed. Ask a person to change it.")

    def _outside(self, path: str) -> WorkspaceError:
        return WorkspaceError(f"{path} leads outside the workspace. Use a path under {self.inside}.")


def is_under(relative: str, places: Iterable[str]) -> bool:
    # Letter case is ignored because some file systems ignore it.
    return any(f"{relative}/".casefold().startswith(f"{place}/".casefold()) for place in places)


def open_regular(name: str, parent: int) -> BinaryIO:
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    if not stat.S_ISREG(mode := os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(0, "Is a folder, not a file" if stat.S_ISDIR(mode) else "Not a regular file")
    return os.fdopen(descriptor, "rb")


def replace(name: str, parent: int, chunks: Iterable[bytes], mode: int | None) -> None:
    """Put a whole new file under `name`, or leave the old one."""
    draft = f".steerbot-{secrets.token_hex(8)}"
    try:
        with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o666, dir_fd=parent), "wb") as file:
            if mode is not None:
                os.fchmod(file.fileno(), mode)
            file.writelines(chunks)
        os.rename(draft, name, src_dir_fd=parent, dst_dir_fd=parent)
    except BaseException:
        with suppress(OSError):
            os.unlink(draft, dir_fd=parent)
        raise


def remove_tree(path: Path) -> None:
    """Remove a folder in which nothing runs, read-only parts included."""
    for parent, folders, _ in os.walk(path):
        for folder in (Path(parent, name) for name in folders):
            if not folder.is_symlink():
                folder.chmod(0o700)
    with suppress(FileNotFoundError):
        shutil.rmtree(path)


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


def _link(name: str, parent: int) -> str:
    try:
        return os.readlink(name, dir_fd=parent)
    except OSError:
        return ""
