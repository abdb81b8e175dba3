"""What a thread has changed, for the person who is asked to approve a command. What git would run comes first."""

import re
import stat
import time
from collections.abc import Container, Iterator

from bot.core.masking import Mask
from bot.workspace import cuts, git_files
from bot.workspace.areas import TMP
from bot.workspace.base import OUTPUTS, Changes, WorkspaceError
from bot.workspace.change_list import ChangedFile, list_changes
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.diffs import hunks
from bot.workspace.folder import open_regular, printable
from bot.workspace.merge_base import MergeBase, with_local_mode
from bot.workspace.trees import UNREAD, Tree, TreeEntry, applied, caches_in, differing

MAX_SECONDS = 10
MAX_DIFF_CHARS = 200_000
MAX_COMMIT_CHARS = MAX_DIFF_CHARS // 4
MAX_NAMES_CHARS = 4_000_000
MAX_COMPARED_BYTES = 2_000_000

# The files show committed work too, except those that were changed again after the commit. This logs their commits.
# Each hunk is a whole file, since a secret of several lines can be masked only where all of it is there.
LOG_OF_CHANGED_AGAIN = (
    "export GIT_OPTIONAL_LOCKS=0 GIT_LITERAL_PATHSPECS=1; exec 2>/dev/null; "
    "git -c core.fsmonitor=false diff -z --name-only --no-renames HEAD | xargs -0r "
    "git -c diff.suppressBlankEmpty=false log --patch --unified=1000000 --no-color "
    "--no-ext-diff --no-textconv --format='commit %h %s' HEAD --not --remotes --"
)
_HUNK = re.compile(r"^@@ .*\n((?:[-+ \\].*\n?)*+)", re.MULTILINE)


class _Texts:
    """A file's text before and after. None if it is binary, too large, or was not kept."""

    def __init__(self, store: Checkpoints, base: MergeBase | None, upstreams: Container[str]) -> None:
        self._store = store
        self._base = base
        self._upstreams = upstreams  # the paths whose old text is the merge base's

    def old(self, file: ChangedFile) -> str | None:
        if file.old is None or not _is_comparable(file.old):
            return _text_without_content(file.old)
        if self._base and file.path in self._upstreams:
            return _decode(self._base.read(file.path))
        return _decode(self._store.pack.read(file.old)) if file.old.is_kept else None

    def new(self, file: ChangedFile) -> str | None:
        if file.new is None or not _is_comparable(file.new):
            return _text_without_content(file.new)
        try:
            with self._store.areas.locate(file.path) as (parent, name, _), open_regular(name, parent) as opened:
                return _decode(opened.read(MAX_COMPARED_BYTES))
        except WorkspaceError:
            return None


def find_changes(store: Checkpoints, base: MergeBase | None, mask: Mask) -> Changes:
    first = store.first()
    if first is None:
        return Changes()
    upstreams = base.differences(store.check) if base else {}
    first = applied(first, upstreams)
    present = store.compare(first)
    first |= {path: with_local_mode(first[path], present.get(path)) for path in upstreams if path in first}
    old = _visible_outside(first)
    new = _visible_outside(present)
    texts = _Texts(store, base, upstreams)
    files = [ChangedFile(path, old.get(path), new.get(path)) for path in sorted(differing(old, new))]
    files = [file for file in files if not _is_routine(file, texts)]
    # Only what is a cache now is summed up as one, and what was one and is gone.
    caches = caches_in(present) | (caches_in(first) - present.keys())
    listed = list_changes(files, caches=caches, present=present)
    diff = _diff(texts, listed.to_show, mask)
    if not listed.names_all:
        diff += _all_names(files, mask)
    return Changes(summary=listed.summary, diff=diff)


def with_commits(changes: Changes, log: str, mask: Mask) -> Changes:
    """`log` is the output of `LOG_OF_CHANGED_AGAIN`. It blocks."""
    if not log:
        return changes
    note = "Some unpushed commits differ from the files as they are now."
    commits = cuts.head(_with_short_hunks(log, mask), MAX_COMMIT_CHARS, mask)
    return Changes(summary=f"{changes.summary}\n{note}".strip(), diff=f"{changes.diff}[{note}]\n{commits}")


def _with_short_hunks(log: str, mask: Mask) -> str:
    """Compares each file again, with both of its sides masked."""
    deadline = time.monotonic() + MAX_SECONDS

    def shortened(hunk: re.Match[str]) -> str:
        if time.monotonic() > deadline:
            return "[not shown]\n"
        old_text = _side(hunk[1], "-")
        new_text = _side(hunk[1], "+")
        return "".join(hunks(_lines(mask(old_text)), _lines(mask(new_text)))) or "[only secrets differ]\n"

    return _HUNK.sub(shortened, log)


def _side(hunk: str, sign: str) -> str:
    """The text before ("-") or after ("+") the change."""
    lines: list[str] = []
    is_on_this_side = False
    for line in _lines(hunk):
        if is_on_this_side and line.startswith("\\"):  # "No newline at end of file"
            lines[-1] = lines[-1].removesuffix("\n")
        is_on_this_side = line[0] in (" ", sign)
        if is_on_this_side:
            lines.append(line[1:])
    return "".join(lines)


def _visible_outside(tree: Tree) -> Tree:
    """The files that an `outside` command can see. It has a /tmp of its own."""
    return {
        path: entry
        for path, entry in tree.items()
        if (not entry.is_folder or entry.remark == UNREAD) and not path.startswith(f"{TMP}/")
    }


def _is_routine(file: ChangedFile, texts: _Texts) -> bool:
    if file.new is None and file.path.startswith(f"{OUTPUTS}/"):
        return True
    if git_files.is_config(file.path) and file.old and file.new and file.old.mode == file.new.mode:
        old_text = texts.old(file)
        new_text = texts.new(file)
        if old_text is not None and new_text is not None:
            return git_files.without_routine(old_text) == git_files.without_routine(new_text)
    return git_files.is_bookkeeping(file.path, executable=bool(file.new and file.new.mode & 0o111))


def _all_names(files: list[ChangedFile], mask: Mask) -> str:
    names = "".join(f"{file.describe()}\n" for file in files)
    if len(names) > MAX_NAMES_CHARS:
        names = f"{cuts.head(names, MAX_NAMES_CHARS, mask)}\n[the rest of the list is cut]\n"
    return f"[All {len(files):,} changed files:]\n{names}"


def _diff(texts: _Texts, files: list[ChangedFile], mask: Mask) -> str:
    parts = []
    room = MAX_DIFF_CHARS
    deadline = time.monotonic() + MAX_SECONDS
    for index, file in enumerate(files):
        if room <= 0 or time.monotonic() > deadline:
            parts.append(f"[{len(files) - index:,} more files are not shown]\n")
            break
        text = "".join(_file_diff(texts, file, mask))
        share = min(room, MAX_DIFF_CHARS // min(len(files), 4))  # one long file must not crowd out the others
        if len(text) > share:
            text = f"{cuts.head(text, share, mask)}\n[the rest of this file's diff is cut]\n"
        parts.append(text)
        room -= len(text)
    return "".join(parts)


def _file_diff(texts: _Texts, file: ChangedFile, mask: Mask) -> Iterator[str]:
    path = printable(file.path)
    old = file.old
    new = file.new
    yield f"diff a/{path} b/{path}\n"
    keeps_mode = old and new and old.mode == new.mode
    if old and not keeps_mode:
        yield f"old mode {old.mode:o}\n"
    if new and not keeps_mode:
        yield f"new mode {new.mode:o}\n"

    old_text = texts.old(file)
    new_text = texts.new(file)
    if old and old_text is None and not old.content and new_text is not None:
        yield "[no copy of the old file was kept, so all of the new one is shown]\n"
        old_text = ""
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


def _is_comparable(entry: TreeEntry) -> bool:
    return stat.S_ISREG(entry.mode) and entry.size <= MAX_COMPARED_BYTES


def _text_without_content(entry: TreeEntry | None) -> str | None:
    if entry is None:
        return ""
    return f"link to {printable(entry.content)}\n" if stat.S_ISLNK(entry.mode) else None


def _decode(data: bytes) -> str | None:
    # A shell runs a script that has a NUL after its first line, so only that line decides what is binary.
    first_line = data.partition(b"\n")[0]
    if b"\0" in first_line or data.startswith(b"\x89PNG"):
        return None
    return data.decode(errors="replace").replace("\0", "\ufffd")


def _lines(text: str) -> list[str]:
    """Split only at line feeds, as git does."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)
