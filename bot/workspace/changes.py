"""What a thread has changed, for the person who is asked to approve a command. What git would run comes first."""

import re
import stat
import time
from collections.abc import Iterator
from typing import NamedTuple

from bot.core.masking import Mask
from bot.workspace import cuts
from bot.workspace.base import Changes
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.diffs import hunks
from bot.workspace.trees import Tree, TreeEntry, differing

MAX_NAMED = 40
MAX_SECONDS = 10
MAX_DIFF_CHARS = 200_000
MAX_COMMIT_CHARS = MAX_DIFF_CHARS // 4
MAX_COMPARED_BYTES = 2_000_000

_GIT_FOLDER = r"(^|/)\.git/((modules|worktrees)/.+/)?"
_CONTROLS = r"(hooks(/.*)?|config|config\.worktree|commondir|info/attributes)$"
_CONTROLS_AMONG_FILES = r"(^|/)\.(git|gitmodules|gitattributes|(husky|githooks)/.*)$"
_RUN_BY_GIT = re.compile(rf"{_GIT_FOLDER}{_CONTROLS}|{_CONTROLS_AMONG_FILES}", re.DOTALL)

_SAMPLE_HOOK = r"hooks/[a-z0-9-]+\.sample"
_RECORDS = r"((objects|logs|refs|lfs|rr-cache)/.*|index|[A-Z_]+|packed-refs|description|info/(exclude|refs))"
_BOOKKEEPING = re.compile(rf"{_GIT_FOLDER}({_SAMPLE_HOOK}|(?!(.*/)?{_CONTROLS}){_RECORDS})$")

# The files show committed work too, except those that were changed again after the commit. This logs their commits.
LOG_OF_CHANGED_AGAIN = (
    "export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1; exec 2>/dev/null; "
    "git -c core.fsmonitor=false diff -z --name-only --no-renames HEAD | xargs -0r git log --patch --no-color "
    "--no-ext-diff --no-textconv --format='commit %h %s' HEAD --not --remotes --"
)


class _ChangedFile(NamedTuple):
    path: str
    old: TreeEntry | None
    new: TreeEntry | None

    def describe(self) -> str:
        if self.old is None:
            return f"added {_printable(self.path)}"
        if self.new is None:
            return f"deleted {_printable(self.path)}"
        return f"changed {_printable(self.path)}"


def find_changes(store: Checkpoints, mask: Mask) -> Changes:
    first = store.first()
    if first is None:
        return Changes()
    old = _without_folders(first)
    new = _without_folders(store.scan())
    paths = sorted(path for path in differing(old, new) if not _BOOKKEEPING.search(path))
    files = [_ChangedFile(path, old.get(path), new.get(path)) for path in paths]
    run_by_git = [file for file in files if _RUN_BY_GIT.search(file.path)]
    others = [file for file in files if not _RUN_BY_GIT.search(file.path)]
    return Changes(summary=_summary(run_by_git, others), diff=_diff(store, run_by_git + others, mask))


def with_commits(changes: Changes, log: str, mask: Mask) -> Changes:
    """`log` is the output of `LOG_OF_CHANGED_AGAIN`."""
    if not log:
        return changes
    note = "Some unpushed commits differ from the files as they are now."
    commits = cuts.head(log, MAX_COMMIT_CHARS, mask)
    return Changes(summary=f"{changes.summary}\n{note}".strip(), diff=f"{changes.diff}[{note}]\n{commits}")


def _without_folders(tree: Tree) -> Tree:
    return {path: entry for path, entry in tree.items() if not stat.S_ISDIR(entry.mode)}


def _summary(run_by_git: list[_ChangedFile], others: list[_ChangedFile]) -> str:
    lines = [f"{file.describe()} (git hook or configuration)" for file in run_by_git]
    lines += [file.describe() for file in others[:MAX_NAMED]]
    if len(others) > MAX_NAMED:
        lines.append(f"and {len(others) - MAX_NAMED:,} more files")
    return "\n".join(lines)


def _diff(store: Checkpoints, files: list[_ChangedFile], mask: Mask) -> str:
    parts = []
    room = MAX_DIFF_CHARS
    deadline = time.monotonic() + MAX_SECONDS
    for index, file in enumerate(files):
        if room <= 0 or time.monotonic() > deadline:
            parts.append(f"[{len(files) - index:,} more files are not shown]\n")
            break
        text = "".join(_file_diff(store, file, mask))
        share = min(room, MAX_DIFF_CHARS // min(len(files), 4))  # one long file must not crowd out the others
        if len(text) > share:
            text = f"{cuts.head(text, share, mask)}\n[the rest of this file's diff is cut]\n"
        parts.append(text)
        room -= len(text)
    return "".join(parts)


def _file_diff(store: Checkpoints, file: _ChangedFile, mask: Mask) -> Iterator[str]:
    path = _printable(file.path)
    old = file.old
    new = file.new
    yield f"diff a/{path} b/{path}\n"
    keeps_mode = old and new and old.mode == new.mode
    if old and not keeps_mode:
        yield f"old mode {old.mode:o}\n"
    if new and not keeps_mode:
        yield f"new mode {new.mode:o}\n"

    old_text = _text(store, old)
    new_text = _text(store, new)
    if old_text is None or new_text is None:
        old_size = old.size if old else 0
        new_size = new.size if new else 0
        yield f"[binary or too large to compare: {old_size:,} -> {new_size:,} bytes]\n"
        return
    # Masked first, since a hunk's borders and the sign before each line would break up a secret of several lines.
    old_lines = _lines(mask(old_text))
    new_lines = _lines(mask(new_text))
    if old_lines == new_lines and old_text != new_text:
        yield "[only secrets differ]\n"
        return
    yield f"--- a/{path}\n" if old else "--- /dev/null\n"
    yield f"+++ b/{path}\n" if new else "+++ /dev/null\n"
    yield from hunks(old_lines, new_lines)


def _text(store: Checkpoints, entry: TreeEntry | None) -> str | None:
    """None if it is binary or too large."""
    if entry is None:
        return ""
    if stat.S_ISLNK(entry.mode):
        return f"link to {_printable(entry.content)}\n"
    if entry.size > MAX_COMPARED_BYTES:
        return None
    data = b"".join(store.chunks(entry))
    # A shell runs a script that has a NUL after its first line, so only that line decides what is binary.
    first_line = data.partition(b"\n")[0]
    if b"\0" in first_line or data.startswith(b"\x89PNG"):
        return None
    return data.decode(errors="replace").replace("\0", "\ufffd")


def _lines(text: str) -> list[str]:
    """Split only at line feeds, as git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _printable(path: str) -> str:
    return path if path.isprintable() else ascii(path)
