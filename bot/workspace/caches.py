"""Which folders a tool can make again. All calls block."""

import os
from bisect import bisect_left
from contextlib import suppress

from bot.workspace.base import HOME, OUTPUTS, SAVED, WorkspaceError
from bot.workspace.folder import AS_FOLDER, Folder
from bot.workspace.git_index import tracked_paths

BYTECODE = "__pycache__"
_TAG = ("CACHEDIR.TAG",)
# For each name, the files of which its maker leaves one.
MARKS = {
    "node_modules": (".package-lock.json", ".modules.yaml", ".yarn-integrity", ".yarn-state.yml"),
    **dict.fromkeys((".venv", "venv"), ("pyvenv.cfg",)),
    **dict.fromkeys(("target", ".mypy_cache", ".pytest_cache", ".ruff_cache"), _TAG),
    ".tox": (*_TAG, ".pkg/pyvenv.cfg"),
}
_COMMON_NAMES = ("target", "venv")  # folders of sources have these too
_IN_HOME = (".cache", ".npm", ".cargo/registry", ".cargo/git", "go/pkg", ".m2/repository", ".gradle/caches")
_ALWAYS = {OUTPUTS, *(f"{HOME}/{path}" for path in _IN_HOME)}
_MAX_INDEX_BYTES = 256 * 2**20


def looks_like_cache(relative: str, parent: int) -> bool:
    """By little more than its name, which is enough to leave it out of a listing."""
    name = relative.rpartition("/")[2]
    if "/.git/" in f"/{relative}":  # a branch may have a cache's name
        return False
    if name in _COMMON_NAMES:
        return _has_mark(name, parent)
    return name in MARKS or name == BYTECODE or relative == SAVED


class CacheFinder:
    """A folder is a cache if a tool has left its mark in it, and git tracks nothing there."""

    def __init__(self, files: Folder) -> None:
        self._files = files
        self._tracked: dict[str, list[bytes] | None] = {}  # by the folder that may be a repository

    def is_cache(self, path: str, parent: int) -> bool:
        if path in _ALWAYS:
            return True
        name = path.rpartition("/")[2]
        is_marked = _holds_only_bytecode(parent) if name == BYTECODE else name in MARKS and _has_mark(name, parent)
        if not is_marked or "/.git/" in f"/{path}":
            return False
        return path.startswith("/") or not self._may_be_tracked(path)

    def _may_be_tracked(self, path: str) -> bool:
        names = path.split("/")
        for depth in range(len(names)):
            repository = "/".join(names[:depth]) or "."
            if repository not in self._tracked:
                self._tracked[repository] = self._read_index(repository)
            tracked = self._tracked[repository]
            if tracked is None:
                return True
            prefix = os.fsencode("/".join(names[depth:]))
            for wanted in (prefix, prefix + b"/"):  # a submodule, or a file inside
                place = bisect_left(tracked, wanted)
                if place < len(tracked) and (tracked[place] + b"/").startswith(prefix + b"/"):
                    return True
        return False

    def _read_index(self, repository: str) -> list[bytes] | None:
        """None if there is no telling what is tracked."""
        git = f"{repository}/.git"
        if not self._files.exists(git):
            return []
        with suppress(WorkspaceError):  # only that of a submodule or a linked work tree is a file
            pointer = os.fsdecode(self._files.read(git, 4096)).removeprefix("gitdir:").strip()
            git = os.path.join(repository, pointer)  # noqa: PTH118
        try:
            if self._files.exists(git) and not self._files.exists(f"{git}/index"):
                return []
            return tracked_paths(self._files.read(f"{git}/index", _MAX_INDEX_BYTES))
        except WorkspaceError:
            return None


def _has_mark(name: str, parent: int) -> bool:
    return any(os.access(f"{name}/{mark}", os.F_OK, dir_fd=parent) for mark in MARKS[name])


def _holds_only_bytecode(parent: int) -> bool:
    try:
        folder = os.open(BYTECODE, AS_FOLDER, dir_fd=parent)
    except OSError:
        return False
    try:
        return all(name.endswith(".pyc") for name in os.listdir(folder))  # noqa: PTH208
    finally:
        os.close(folder)
