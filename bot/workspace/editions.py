"""A project as threads get it: the checkout, with what set-up made laid over it. All calls block.

An edition is a list of entries whose contents are in the project's pack. A new upstream head makes a new one, and
set-up's part is used again for as long as nothing that it rests on has changed.
"""

import hashlib
import os
import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from fnmatch import translate
from pathlib import Path
from typing import Any, Self

from bot.workspace.areas import Areas
from bot.workspace.copying import copy_out, disk_size
from bot.workspace.folder import remove_tree
from bot.workspace.halting import Check
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.pack import Pack
from bot.workspace.scan import KeepingAll
from bot.workspace.trees import (
    Snapshot,
    Tree,
    applied,
    difference,
    load_heading,
    load_or_empty,
    save_snapshot,
)

_LOCK_FILES = (
    *("*.lock", "*.lockb", "*.lockfile", "*-lock.json", "*-lock.yaml", "*.lock.json", "npm-shrinkwrap.json"),
    *("requirements*.txt", "constraints*.txt", "pylock*.toml", "go.sum", "Package.resolved"),
    # Many projects have no lock file, and name their dependencies only here.
    *("package.json", "pyproject.toml", "setup.py", "setup.cfg", "Pipfile", "environment.y*ml", "Cargo.toml"),
    *("go.mod", "Gemfile", "composer.json", "pom.xml", "build.gradle*", "Makefile", "[Jj]ustfile", ".gitmodules"),
)
_IS_LOCK_FILE = re.compile("|".join(map(translate, _LOCK_FILES)))
_INDEX = re.compile(r"\.git/(modules/.+/)?index")
_MOVED_REFS = (".git/HEAD", ".git/packed-refs", ".git/refs/")


class Editions:
    def __init__(self, layout: ProjectLayout, pack: Pack, check: Check) -> None:
        self._layout = layout
        self._pack = pack
        self._check = check

    @classmethod
    @contextmanager
    def open(cls, layout: ProjectLayout, check: Check) -> Iterator[Self]:
        """One process at a time. What a killed one left at the pack's end is given back first."""
        with layout.pack.open("a+b", buffering=0) as file:
            pack = Pack(file.fileno(), check, shared=file.fileno())
            lists = (layout.edition, layout.checkout_list, layout.setup_list)
            pack.truncate(min(pack.size, max(load_heading(path).pack_size for path in lists)))
            yield cls(layout, pack, check)

    def record_checkout(self) -> None:
        known = load_or_empty(self._layout.checkout_list).tree
        with self._pack.all_or_nothing():
            tree = self._scan(self._layout.checkout, known)
            # A checkout that was made anew must not look newer than what set-up built from the same files.
            rewritten = (path for path, entry in tree.items() if entry is not known.get(path))
            same = [path for path in rewritten if tree[path].matches(known.get(path))]
            tree |= {path: tree[path]._replace(modified_ns=known[path].modified_ns) for path in same}
            self._save(tree, self._layout.checkout_list)

    def needs_setup(self, command: str) -> bool:
        setup = load_or_empty(self._layout.setup_list)
        checkout = load_or_empty(self._layout.checkout_list).tree
        return setup.facts.get("rests_on") != _rests_on(command, setup.tree, checkout)

    def begin_setup(self) -> None:
        """Makes the folder in which set-up runs."""
        build = self._layout.build
        remove_tree(build.base)
        checkout = load_or_empty(self._layout.checkout_list).tree
        copied = copy_out(Areas.of(build), self._pack, checkout, present={})
        save_snapshot(Snapshot(copied, pack_size=0), build.base / "list")
        self._layout.link_upstream(build)

    def record_setup(self, command: str) -> None:
        build = self._layout.build
        before = load_or_empty(build.base / "list").tree
        self._pack.know(load_or_empty(self._layout.setup_list).tree)
        with self._pack.all_or_nothing():
            made = difference(self._scan(build, before), before)
            if not _moves_refs(made):  # then git has only noted the files' new times
                made = {path: entry for path, entry in made.items() if not _INDEX.fullmatch(path)}
            self._save(made, self._layout.setup_list, rests_on=_rests_on(command, made, before))

    def publish(self, **facts: Any) -> None:
        tree = applied(load_or_empty(self._layout.checkout_list).tree, load_or_empty(self._layout.setup_list).tree)
        without_stamps = {path: entry._replace(stamp="") for path, entry in tree.items()}
        self._save(without_stamps, self._layout.edition, id=secrets.token_hex(8), size=disk_size(tree), **facts)

    def _scan(self, place: Layout, known: Tree) -> Tree:
        self._pack.know(known)
        tree = KeepingAll(Areas.of(place), self._pack, known, self._check).run()
        return {path: entry for path, entry in tree.items() if entry.is_kept}  # not a socket that set-up left

    def _save(self, tree: Tree, path: Path, **facts: Any) -> None:
        self._pack.sync()
        save_snapshot(Snapshot(tree, self._pack.size, facts=facts), path)


def _moves_refs(made: Tree) -> bool:
    return any(path.startswith(_MOVED_REFS) for path in made)


def _rests_on(command: str, made: Tree, checkout: Tree) -> str:
    """A digest of the lock files, the files that the command names, and those that it changed or built beside."""
    paths = {os.path.normpath(word) for word in re.findall(r"[\w./-]+", command)}
    paths |= {path for path in checkout if _IS_LOCK_FILE.match(path.rpartition("/")[2])}
    paths |= {path for path in checkout if path.startswith("requirements/")}
    paths |= made.keys() | {path.rpartition("/")[0] for path in made}
    if _moves_refs(made):
        paths |= {path for path in checkout if path.startswith(_MOVED_REFS)}
    found = [(path, checkout[path].mode, checkout[path].content) for path in sorted(paths & checkout.keys())]
    return hashlib.sha256(ascii(found).encode()).hexdigest()
