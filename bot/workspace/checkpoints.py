"""Copies of a workspace, kept outside it, and the way back to one.

Contents are appended to one pack file. A checkpoint is a list of entries that gets its name in one step, so it is
whole or absent, and one that fails gives its space back. In a copy of a project, the list has only what differs from
the edition, and the project's pack has the rest. Git is never run. All calls block.
"""

import hashlib
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Self

from bot.core.files import Restored
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.folder import printable
from bot.workspace.halting import Check, wait_for_lock
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.pack import Pack
from bot.workspace.restoring import Restoration
from bot.workspace.scan import Comparing, Keeping, Unlocking, read_file, unkept
from bot.workspace.trees import (
    Snapshot,
    Tree,
    TreeEntry,
    as_difference,
    as_whole,
    differing,
    load_heading,
    load_or_empty,
    save_snapshot,
)

_START = "start"
_SAVED = "saved"


def pack_in_use(layout: Layout) -> int:
    """So many bytes at the pack's start will never change. The caller holds its lock."""
    store = layout.checkpoints
    latest = load_heading(layout.latest_checkpoint)
    # In format 1, a checkpoint does not say how much of the pack earlier ones use.
    lists = [store / _START, store / _SAVED] if latest.is_complete else store.iterdir()
    in_use = [load_heading(path).pack_size for path in lists if path.name not in ("pack", "draft", "edition")]
    return max([latest.pack_size, *in_use])


class Checkpoints:
    def __init__(self, areas: Areas, layout: Layout, pack: Pack, check: Check) -> None:
        self.areas = areas
        self.layout = layout
        self.pack = pack
        self.check = check
        self._store = layout.checkpoints
        self._latest = layout.latest_checkpoint
        self._first = self._store / "first"
        self._start = self._store / _START  # the workspace as it was copied from its project
        self._saved = self._store / _SAVED  # the files that the bot itself put in the workspace, in order

    @classmethod
    @contextmanager
    def open(cls, areas: Areas, layout: Layout, check: Check) -> Iterator[Self]:
        """The store, for one thread of one process at a time."""
        try:
            layout.checkpoints.mkdir(parents=True, exist_ok=True)
            with ExitStack() as files:
                own = files.enter_context(layout.pack.open("a+b", buffering=0)).fileno()
                wait_for_lock(own, check)
                shared = -1
                if layout.edition.exists():
                    project = ProjectLayout(layout.data_dir, layout.project_key())
                    shared = files.enter_context(project.pack.open("rb")).fileno()
                yield cls(areas, layout, Pack(own, check, shared=shared), check)
        except (OSError, EOFError) as error:
            raise WorkspaceError(f"The checkpoints in {layout.checkpoints} cannot be used: {error}") from None

    @cached_property
    def edition(self) -> Tree:
        return load_or_empty(self.layout.edition).tree

    def has(self, label: str) -> bool:
        return self._path(label).exists()

    def take(self, label: str, *, is_untouched: bool = False) -> None:
        """A workspace that is untouched since it was copied is not even looked at."""
        if self.has(label):
            return
        if is_untouched:
            self._label(self._start, label)
            return
        latest = self._begin_adding()
        with self.pack.all_or_nothing():
            tree = Keeping(self.areas, self.pack, latest.tree, self.check, edition=self.edition).run()
            snapshot = self._record_latest(tree, latest)
        self._label_latest(snapshot, label)

    def note_start(self, written: Sequence[str]) -> None:
        """The workspace is its edition, but for these files."""
        tree: Tree = {}
        for path in written:
            tree |= self._entries_down_to(path, keep=True)
        self.pack.sync()
        save_snapshot(Snapshot(tree, self.pack.size, is_difference=True), self._start)

    def note_saved(self, path: str, *, keep: bool) -> None:
        """A file that the bot has written is no change, and one to `keep` is brought back by any undo."""
        with self.pack.all_or_nothing():
            saved = self.load(self._saved).tree | self._entries_down_to(path, keep=keep)
            self.pack.sync()
            save_snapshot(Snapshot(saved, self.pack.size), self._saved)

    def _entries_down_to(self, path: str, *, keep: bool) -> Tree:
        tree = {}
        for step in (*reversed(Path(path).parents[:-1]), Path(path)):
            with self.areas.locate(str(step)) as (parent, name, relative):
                status = os.lstat(name, dir_fd=parent)
                if stat.S_ISDIR(status.st_mode):
                    tree[relative] = TreeEntry(status.st_mode)
                else:
                    tree[relative] = read_file(name, parent, self.pack.add) if keep else unkept(status)
        return tree

    def first(self) -> Tree | None:
        return self._with_saved(self.load(self._first)).tree if self._first.exists() else None

    def compare(self, reference: Tree) -> Tree:
        """The workspace as it is now."""
        return Comparing(self.areas, self.pack, self.load(self._latest).tree, self.check, reference=reference).run()

    def restore(self, label: str, backup: str) -> Restored:
        if not self.has(label):
            raise WorkspaceError("There is no such checkpoint, so nothing was restored.")
        wanted = self._with_saved(self.load(self._path(label)))
        latest = self._begin_adding()
        present = Unlocking(self.areas, self.pack, latest.tree, self.check, reference=wanted.tree).run()
        restoration = Restoration(self.areas, self.pack, present=present, wanted=wanted)
        replaced = restoration.paths
        before = present
        if self.has(backup):  # a restore that is repeated after a crash has done some of its work
            before = self.load(self._path(backup)).tree
            left_alone = set(differing(present, wanted.tree)).difference(replaced)
            replaced = [path for path in differing(before, wanted.tree) if path not in left_alone]
        else:
            with suppress(OSError):  # a full disk must not stand in the way of the undo that would free it
                self._label_latest(self._back_up(present, replaced, latest), backup)
        restoration.carry_out()
        self.layout.stale_index_file.touch()
        lost = [path for path in replaced if path in before and not before[path].is_kept]
        return Restored(
            changed=bool(replaced),
            left=restoration.left(),
            lost=tuple(map(printable, lost)),
            has_backup=self.has(backup),
        )

    def _back_up(self, present: Tree, paths: list[str], latest: Snapshot) -> Snapshot:
        """Stores as many of `paths` as it can, the smallest first, and enters them in `present`."""
        files = [path for path in paths if path in present and stat.S_ISREG(present[path].mode)]
        with self.pack.all_or_nothing():
            for path in sorted(files, key=lambda path: present[path].size):
                if not present[path].is_kept:
                    with suppress(WorkspaceError), self.areas.locate(path) as (parent, name, _):
                        present[path] = read_file(name, parent, self.pack.add)
            # One that was read but not stored would pass for stored in the next checkpoint.
            present |= {path: entry._replace(content="") for path, entry in present.items() if not entry.is_kept}
            return self._record_latest(present, latest)

    def _begin_adding(self) -> Snapshot:
        """The latest checkpoint. What a killed process left at the pack's end is given back first."""
        latest = self.load(self._latest)
        if self.pack.size > latest.pack_size:
            self.pack.truncate(min(self.pack.size, pack_in_use(self.layout)))
        self.pack.know(self.load(self._saved).tree)
        self.pack.know(latest.tree)
        return latest

    def _record_latest(self, tree: Tree, latest: Snapshot) -> Snapshot:
        snapshot = Snapshot(tree, self.pack.size, saved_count=len(self.load(self._saved).tree))
        if snapshot != latest:
            self.pack.sync()
            self.check()
            self.save_latest(snapshot)
        return snapshot

    def save_latest(self, snapshot: Snapshot) -> None:
        """The only list with every stamp. What else the edition has is not written again."""
        if self.edition:
            snapshot = as_difference(snapshot, self.edition, with_stamps=True)
        save_snapshot(snapshot, self._latest)

    def _label_latest(self, latest: Snapshot, label: str) -> None:
        if self.layout.edition.exists():
            self.save_difference(latest, self._path(label))
            self._label(self._path(label), label)
        else:
            self._label(self._latest, label)

    def _label(self, source: Path, label: str) -> None:
        for path in (self._first, self._path(label)):
            with suppress(FileExistsError):
                path.hardlink_to(source)

    def _with_saved(self, snapshot: Snapshot) -> Snapshot:
        """With the files that came later, since undoing a run does not take back what people sent during it."""
        saved = self.load(self._saved).tree
        later = dict(islice(saved.items(), snapshot.saved_count, None))
        if not later:
            return snapshot
        folders = {path: entry for path, entry in saved.items() if entry.is_folder}
        return replace(snapshot, tree=snapshot.tree | folders | later)

    def load(self, path: Path) -> Snapshot:
        snapshot = load_or_empty(path)
        return as_whole(snapshot, self.edition) if snapshot.is_difference else snapshot

    def save_difference(self, snapshot: Snapshot, path: Path) -> None:
        save_snapshot(as_difference(snapshot, self.edition, with_stamps=False), path, durable=True)

    def _path(self, label: str) -> Path:
        return self._store / hashlib.sha256(label.encode()).hexdigest()
