"""Copies of a workspace, kept outside it, and the way back to one.

Contents are appended to one pack file. A checkpoint is a list of entries that gets its name in one step, so it is
whole or absent, and one that fails gives its space back. Git is never run. All calls block.
"""

import hashlib
import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Self

from bot.core.rules.undo import Restored
from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.folder import printable
from bot.workspace.halting import Check, wait_for_lock
from bot.workspace.pack import Pack
from bot.workspace.restoring import Restoration
from bot.workspace.scan import Comparing, Keeping, Unlocking, read_file, unkept
from bot.workspace.trees import Snapshot, Tree, differing, load_snapshot, save_snapshot


class Checkpoints:
    def __init__(self, areas: Areas, store: Path, pack: Pack, check: Check) -> None:
        self.areas = areas
        self.pack = pack
        self._store = store
        self._check = check
        self._first = store / "first"
        self._latest = store / "latest"  # the last checkpoint, whose stamps spare the next one from reading
        self._saved = store / "saved"  # the files that the bot itself put in the workspace, in order

    @classmethod
    @contextmanager
    def open(cls, areas: Areas, store: Path, check: Check) -> Iterator[Self]:
        """The store, for one thread of one process at a time."""
        try:
            store.mkdir(parents=True, exist_ok=True)
            with (store / "pack").open("a+b", buffering=0) as file:
                wait_for_lock(file.fileno(), check)
                yield cls(areas, store, Pack(file.fileno(), check), check)
        except (OSError, EOFError) as error:
            raise WorkspaceError(f"The checkpoints in {store} cannot be used: {error}") from None

    def has(self, label: str) -> bool:
        return self._path(label).exists()

    def take(self, label: str) -> None:
        if self.has(label):
            return
        latest = self._begin_adding()
        with self.pack.all_or_nothing():
            tree = Keeping(self.areas, self.pack, latest.tree, self._check).run()
            self._save_latest(tree, latest)
        self._label_latest(label)

    def note_saved(self, path: str, *, keep: bool) -> None:
        """A file that the bot has written is no change, and one to `keep` is brought back by any undo."""
        saved = self._load(self._saved).tree
        with self.pack.all_or_nothing():
            for step in (*reversed(Path(path).parents[:-1]), Path(path)):
                with self.areas.locate(str(step)) as (parent, name, relative):
                    entry = unkept(os.lstat(name, dir_fd=parent))
                    if entry.is_folder:
                        entry = entry._replace(offset=0)
                    elif keep:
                        entry = read_file(name, parent, self.pack.add)
                    saved[relative] = entry
            self.pack.sync()
            save_snapshot(Snapshot(saved, self.pack.size), self._saved)

    def first(self) -> Tree | None:
        return self._with_saved(self._load(self._first)).tree if self._first.exists() else None

    def compare(self, reference: Tree) -> Tree:
        """The workspace as it is now."""
        return Comparing(self.areas, self.pack, self._load(self._latest).tree, self._check, reference=reference).run()

    def restore(self, label: str, backup: str) -> Restored:
        if not self.has(label):
            raise WorkspaceError("There is no such checkpoint, so nothing was restored.")
        wanted = self._with_saved(self._load(self._path(label)))
        latest = self._begin_adding()
        present = Unlocking(self.areas, self.pack, latest.tree, self._check, reference=wanted.tree).run()
        restoration = Restoration(self.areas, self.pack, present=present, wanted=wanted)
        replaced = restoration.paths
        before = present
        if self.has(backup):  # a restore that is repeated after a crash has done some of its work
            before = self._load(self._path(backup)).tree
            left_alone = set(differing(present, wanted.tree)).difference(replaced)
            replaced = [path for path in differing(before, wanted.tree) if path not in left_alone]
        else:
            with suppress(OSError):  # a full disk must not stand in the way of the undo that would free it
                self._back_up(present, replaced, latest)
                self._label_latest(backup)
        restoration.carry_out()
        lost = [path for path in replaced if path in before and not before[path].is_kept]
        return Restored(
            changed=bool(replaced),
            left=restoration.left(),
            lost=tuple(map(printable, lost)),
            has_backup=self.has(backup),
        )

    def _back_up(self, present: Tree, paths: list[str], latest: Snapshot) -> None:
        """Stores as many of `paths` as it can, the smallest first, and enters them in `present`."""
        files = [path for path in paths if path in present and stat.S_ISREG(present[path].mode)]
        with self.pack.all_or_nothing():
            for path in sorted(files, key=lambda path: present[path].size):
                if not present[path].is_kept:
                    with suppress(WorkspaceError), self.areas.locate(path) as (parent, name, _):
                        present[path] = read_file(name, parent, self.pack.add)
            # One that was read but not stored would pass for stored in the next checkpoint.
            present |= {path: entry._replace(content="") for path, entry in present.items() if not entry.is_kept}
            self._save_latest(present, latest)

    def _begin_adding(self) -> Snapshot:
        """The latest checkpoint. What a killed process left at the pack's end is given back first."""
        latest = self._load(self._latest)
        if self.pack.size > latest.pack_size and self.pack.size > self._load(self._saved).pack_size:
            # In format 1, a checkpoint does not say how much of the pack earlier ones use.
            lists = [self._latest, self._saved] if latest.is_complete else self._store.iterdir()
            in_use = [self._load(path).pack_size for path in lists if path.name not in ("pack", "draft")]
            self.pack.truncate(min(self.pack.size, max(in_use, default=0)))
        self.pack.know(self._load(self._saved).tree)
        self.pack.know(latest.tree)
        return latest

    def _save_latest(self, tree: Tree, latest: Snapshot) -> None:
        snapshot = Snapshot(tree, self.pack.size, saved_count=len(self._load(self._saved).tree))
        if snapshot != latest:
            self.pack.sync()
            self._check()
            save_snapshot(snapshot, self._latest)

    def _label_latest(self, label: str) -> None:
        for path in (self._first, self._path(label)):
            with suppress(FileExistsError):
                path.hardlink_to(self._latest)

    def _with_saved(self, snapshot: Snapshot) -> Snapshot:
        """With the files that came later, since undoing a run does not take back what people sent during it."""
        saved = self._load(self._saved).tree
        later = dict(islice(saved.items(), snapshot.saved_count, None))
        if not later:
            return snapshot
        folders = {path: entry for path, entry in saved.items() if entry.is_folder}
        return replace(snapshot, tree=snapshot.tree | folders | later)

    def _load(self, path: Path) -> Snapshot:
        return load_snapshot(path) or Snapshot({}, pack_size=0, is_complete=False)

    def _path(self, label: str) -> Path:
        return self._store / hashlib.sha256(label.encode()).hexdigest()
