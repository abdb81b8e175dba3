"""What a thread has changed, for the person who is asked to approve a command. What git would run comes first."""

import difflib
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass

from bot.workspace.checkpoints import Checkpoints, Entry, differing

MAX_NAMED = 40
MAX_DIFF_CHARS = 200_000
MAX_COMPARED_BYTES = 500_000
MAX_COMPARED_LINES = 5_000  # comparing is quadratic at worst

_GIT = r"(^|/)\.git/((modules|worktrees)/.+/)?"
_RUN_BY_GIT = re.compile(
    _GIT + r"(hooks(/.*)?|config|config\.worktree|commondir|info/attributes|(remotes|branches)/[^/]+)$"
    r"|(^|/)(\.git|\.gitmodules|\.gitattributes|\.(husky|githooks)/.*)$",
    re.DOTALL,
)
_BOOKKEEPING = re.compile(
    _GIT + r"((objects|logs|refs|lfs|rr-cache)/.*|index|[A-Z_]+|packed-refs|description|info/(exclude|refs)"
    r"|hooks/[a-z0-9-]+\.sample)$"
)


@dataclass(frozen=True, slots=True)
class Changes:
    summary: str = ""
    diff: str = ""


def find_changes(store: Checkpoints) -> Changes:
    first = store.first()
    if first is None:
        return Changes()
    old, new = (
        {path: entry for path, entry in tree.items() if not stat.S_ISDIR(entry.mode)} for tree in (first, store.scan())
    )
    paths = sorted(path for path in differing(old, new) if not _is_noise(path))
    risky = [path for path in paths if _RUN_BY_GIT.search(path)]
    plain = [path for path in paths if not _RUN_BY_GIT.search(path)]

    def named(path: str) -> str:
        return f"{'added' if path not in old else 'deleted' if path not in new else 'changed'} {_shown(path)}"

    summary = [f"{named(path)} (git hook or configuration)" for path in risky] + [*map(named, plain[:MAX_NAMED])]
    if len(plain) > MAX_NAMED:
        summary.append(f"and {len(plain) - MAX_NAMED:,} more files")
    diff, room = [], MAX_DIFF_CHARS
    for index, path in enumerate(risky + plain):
        if room <= 0:
            diff.append(f"[{len(paths) - index:,} more files are not shown]\n")
            break
        text = "".join(_compare(store, _shown(path), old.get(path), new.get(path)))
        share = min(room, MAX_DIFF_CHARS // min(len(paths), 4))  # one long file must not crowd out the others
        diff.append(text if len(text) <= share else f"{text[:share]}\n[the rest of this file's diff is cut]\n")
        room -= len(diff[-1])
    return Changes("\n".join(summary), "".join(diff))


def _is_noise(path: str) -> bool:
    return bool(_BOOKKEEPING.search(path)) and (
        path.endswith(".sample") or not path.endswith(("/config", "/commondir")) and "/hooks/" not in path
    )


def _shown(path: str) -> str:
    return path if path.isprintable() else ascii(path)


def _compare(store: Checkpoints, path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    yield f"diff a/{path} b/{path}\n"
    if not (old and new and old.mode == new.mode):
        yield from (f"{age} mode {entry.mode:o}\n" for age, entry in (("old", old), ("new", new)) if entry)
    before, after = _lines(store, old), _lines(store, new)
    if before is None or after is None:
        yield f"[binary or too large to compare: {old.size if old else 0:,} -> {new.size if new else 0:,} bytes]\n"
        return
    for line in difflib.unified_diff(
        before, after, f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null"
    ):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _lines(store: Checkpoints, entry: Entry | None) -> list[str] | None:
    if entry is None:
        return []
    if stat.S_ISLNK(entry.mode):
        return [f"link to {_shown(entry.content)}\n"]
    if entry.size > MAX_COMPARED_BYTES:
        return None
    data = b"".join(store.chunks(entry))
    # A shell runs a script that has a NUL after its first line, so only that line decides what is binary.
    if b"\0" in data.partition(b"\n")[0] or data.startswith(b"\x89PNG") or data.count(b"\n") > MAX_COMPARED_LINES:
        return None
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="replace").replace("\0", "\ufffd"))
