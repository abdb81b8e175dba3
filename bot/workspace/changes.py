"""What a thread has changed, for the person who is asked to approve a command. What git would run comes first."""

import re
import stat
import time
from collections.abc import Iterable, Iterator, Sequence
from difflib import SequenceMatcher
from itertools import takewhile

from bot.workspace.base import Changes
from bot.workspace.checkpoints import Checkpoints, Entry, differing

MAX_NAMED = 40
MAX_SECONDS = 10
MAX_DIFF_CHARS = 200_000
MAX_COMPARED_BYTES = 2_000_000
MAX_COMPARED_LINES = 5_000  # comparing is quadratic at worst, so a longer stretch is shown as replaced whole
CONTEXT = 3

_GIT = r"(^|/)\.git/((modules|worktrees)/.+/)?"
_CONTROLS = r"(hooks(/.*)?|config|config\.worktree|commondir|info/attributes)$"
_RUN_BY_GIT = re.compile(rf"{_GIT}{_CONTROLS}|(^|/)\.(git|gitmodules|gitattributes|(husky|githooks)/.*)$", re.DOTALL)
_BOOKKEEPING = re.compile(
    rf"{_GIT}(hooks/[a-z0-9-]+\.sample|(?!(.*/)?{_CONTROLS})"
    r"((objects|logs|refs|lfs|rr-cache)/.*|index|[A-Z_]+|packed-refs|description|info/(exclude|refs)))$"
)
# The files hold committed work too, except where they were changed again after the commit.
COMMITTED_ONLY = (
    "export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1; exec 2>/dev/null; "
    "git -c core.fsmonitor=false diff -z --name-only --no-renames HEAD | xargs -0r git log --patch --no-color "
    "--no-ext-diff --no-textconv --format='commit %h %s' HEAD --not --remotes --"
)


def find_changes(store: Checkpoints) -> Changes:
    first = store.first()
    if first is None:
        return Changes()
    old, new = (
        {path: entry for path, entry in tree.items() if not stat.S_ISDIR(entry.mode)} for tree in (first, store.scan())
    )
    paths = sorted(path for path in differing(old, new) if not _BOOKKEEPING.search(path))
    risky = [path for path in paths if _RUN_BY_GIT.search(path)]
    plain = [path for path in paths if not _RUN_BY_GIT.search(path)]

    def named(path: str) -> str:
        return f"{'added' if path not in old else 'deleted' if path not in new else 'changed'} {_shown(path)}"

    summary = [f"{named(path)} (git hook or configuration)" for path in risky] + [*map(named, plain[:MAX_NAMED])]
    if len(plain) > MAX_NAMED:
        summary.append(f"and {len(plain) - MAX_NAMED:,} more files")
    diff, room, deadline = [], MAX_DIFF_CHARS, time.monotonic() + MAX_SECONDS
    for index, path in enumerate(risky + plain):
        if room <= 0 or time.monotonic() > deadline:
            diff.append(f"[{len(paths) - index:,} more files are not shown]\n")
            break
        text = "".join(_compare(store, _shown(path), old.get(path), new.get(path)))
        share = min(room, MAX_DIFF_CHARS // min(len(paths), 4))  # one long file must not crowd out the others
        diff.append(text if len(text) <= share else f"{text[:share]}\n[the rest of this file's diff is cut]\n")
        room -= len(diff[-1])
    return Changes("\n".join(summary), "".join(diff))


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
    yield f"--- {f'a/{path}' if old else '/dev/null'}\n+++ {f'b/{path}' if new else '/dev/null'}\n"
    for line in _hunks(before, after):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _hunks(before: list[str], after: list[str]) -> Iterator[str]:
    def alike(pairs: Iterable[tuple[str, str]]) -> int:
        return max(0, sum(1 for _ in takewhile(lambda pair: pair[0] == pair[1], pairs)) - CONTEXT)

    head = alike(zip(before, after, strict=False))
    tail = alike(zip(reversed(before[head:]), reversed(after[head:]), strict=False))
    before, after = before[head : len(before) - tail], after[head : len(after) - tail]
    groups: Iterable[Sequence[tuple[str, int, int, int, int]]] = [[("replace", 0, len(before), 0, len(after))]]
    if len(before) * len(after) <= MAX_COMPARED_LINES**2:
        groups = SequenceMatcher(None, before, after).get_grouped_opcodes(CONTEXT)
    for group in groups:
        (_, old_start, _, new_start, _), (_, _, old_end, _, new_end) = group[0], group[-1]
        yield f"@@ -{_span(head + old_start, head + old_end)} +{_span(head + new_start, head + new_end)} @@\n"
        for kind, old_start, old_end, new_start, new_end in group:
            yield from ((" " if kind == "equal" else "-") + line for line in before[old_start:old_end])
            yield from ("+" + line for line in after[new_start:new_end] if kind != "equal")


def _span(start: int, end: int) -> str:
    """As a hunk's header gives it: lines count from 1, and an empty span is placed by the line before it."""
    return f"{start + 1 if end > start else start},{end - start}"


def _lines(store: Checkpoints, entry: Entry | None) -> list[str] | None:
    if entry is None:
        return []
    if stat.S_ISLNK(entry.mode):
        return [f"link to {_shown(entry.content)}\n"]
    if entry.size > MAX_COMPARED_BYTES:
        return None
    data = b"".join(store.chunks(entry))
    # A shell runs a script that has a NUL after its first line, so only that line decides what is binary.
    if b"\0" in data.partition(b"\n")[0] or data.startswith(b"\x89PNG"):
        return None
    return re.findall(r"[^\n]*\n|[^\n]+", data.decode(errors="replace").replace("\0", "\ufffd"))
