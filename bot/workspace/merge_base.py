"""What upstream has changed between a thread's start and its merge base, so that only the thread's own work is shown.

A command can forge any ref in its clone. So the merge base that it names is believed only if the mirror has it on the
default branch, and contents come from the mirror alone. All calls block.
"""

import hashlib
import os
import re
import stat
import subprocess
from dataclasses import dataclass
from pathlib import Path

from bot.workspace.base import WorkspaceError
from bot.workspace.halting import Check
from bot.workspace.mirror import HEAD
from bot.workspace.pack import CHUNK_BYTES
from bot.workspace.project import host_environment
from bot.workspace.trees import REMOVED, Tree, TreeEntry

FIND = "git merge-base HEAD refs/remotes/origin/HEAD 2>/dev/null"
TIMEOUT = 60
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_LFS_POINTER = re.compile(rb"version https://git-lfs\S+\noid sha256:([0-9a-f]{64})\nsize (\d+)\n")
_SUBMODULE = 0o160000


@dataclass(frozen=True, slots=True)
class MergeBase:
    mirror: Path
    start: str  # the commit from which the thread began
    commit: str

    def has_moved(self) -> bool:
        return self.commit != self.start and all(map(_COMMIT.fullmatch, (self.start, self.commit)))

    def is_upstreams(self) -> bool:
        """Going back to an older commit counts as the thread's own work."""
        return self._is_ancestor(self.commit, HEAD) and not self._is_ancestor(self.commit, self.start)

    def differences(self, check: Check) -> Tree:
        """Each file as the merge base has it, where that is not as the thread got it. Modes are git's."""
        listed = self._git("diff-tree", "-r", "-z", "--no-renames", self.start, self.commit).stdout.split(b"\0")
        found: Tree = {}
        with subprocess.Popen(
            self._argv("cat-file", "--batch"), stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=host_environment()
        ) as reader:
            for description, path in zip(listed[::2], listed[1::2], strict=False):
                _, mode, _, blob, _ = description.split()
                is_file = int(mode, 8) not in (0, _SUBMODULE)
                found[os.fsdecode(path)] = _entry(reader, int(mode, 8), blob, check) if is_file else REMOVED
        return found

    def read(self, path: str) -> bytes:
        return self._git("cat-file", "blob", f"{self.commit}:{path}").stdout

    def _is_ancestor(self, older: str, newer: str) -> bool:
        return self._git("merge-base", "--is-ancestor", older, newer).returncode == 0

    def _git(self, *arguments: str) -> subprocess.CompletedProcess[bytes]:
        try:
            return subprocess.run(self._argv(*arguments), capture_output=True, env=host_environment(), timeout=TIMEOUT)
        except subprocess.TimeoutExpired:
            raise WorkspaceError(f"Git did not find the merge base's files in {TIMEOUT} s.") from None

    def _argv(self, *arguments: str) -> list[str]:
        return ["git", f"--git-dir={self.mirror}", *arguments]


def with_local_mode(entry: TreeEntry, present: TreeEntry | None) -> TreeEntry:
    """Git keeps only a file's kind and whether it can be run."""
    kept = stat.S_IFMT(0o177777) | stat.S_IXUSR
    return entry._replace(mode=present.mode) if present and present.mode & kept == entry.mode & kept else entry


def _entry(reader: "subprocess.Popen[bytes]", mode: int, blob: bytes, check: Check) -> TreeEntry:
    assert reader.stdin and reader.stdout
    reader.stdin.write(blob + b"\n")
    reader.stdin.flush()
    size = int(reader.stdout.readline().split()[2])
    digest = hashlib.sha256()
    chunk = b""
    for done in range(0, size, CHUNK_BYTES):
        check()
        chunk = reader.stdout.read(min(CHUNK_BYTES, size - done))
        digest.update(chunk)
    reader.stdout.read(1)
    if stat.S_ISLNK(mode):
        return TreeEntry(stat.S_IFLNK | 0o777, content=os.fsdecode(chunk))
    if size < CHUNK_BYTES and (pointer := _LFS_POINTER.fullmatch(chunk)):
        return TreeEntry(mode, content=pointer[1].decode(), offset=-1, size=int(pointer[2]))
    return TreeEntry(mode, content=digest.hexdigest(), offset=-1, size=size)
