"""An idle thread gives up the files that are still the project's, and gets them back when it needs them.

What the thread changed stays where it is. The list is written before the first file goes, and removed after the last is
back, so either step can be cut short and repeated. All calls block.
"""

import os
import stat
from concurrent.futures import wait
from contextlib import suppress
from dataclasses import replace

from bot.concurrency import DaemonPool
from bot.workspace.areas import ROOTS, Areas
from bot.workspace.checkpoints import Checkpoints
from bot.workspace.copying import copy_out, disk_size
from bot.workspace.halting import Check, try_lock
from bot.workspace.instructions import needed_for_a_prompt
from bot.workspace.layout import Layout
from bot.workspace.trees import Snapshot, Tree

_MUCH_OF_ITS_OWN = 64 * 2**20
_FILES_AT_A_TIME = 100
_removers = DaemonPool(8, "steerbot-fold")  # removing a file is mostly waiting for the disk


def fold(layout: Layout, check: Check) -> None:
    """Unless it is in use, is folded already or was not copied from a project."""
    if layout.folded_list.exists() or not (layout.edition.exists() and layout.ready_file.exists()):
        return
    with layout.ready_file.open("rb") as in_use:
        if try_lock(in_use.fileno()):
            with Checkpoints.open(Areas.of(layout), layout, check) as store:
                _fold(store)


def unfold(store: Checkpoints) -> None:
    layout = store.layout
    if not layout.folded_list.exists():  # another call was first
        return
    copied = copy_out(store.areas, store.pack, store.load(layout.folded_list).tree, present={})
    latest = store.load(layout.latest_checkpoint)
    store.save_latest(replace(latest, tree=latest.tree | copied))
    layout.stale_index_file.touch()
    os.sync()  # nothing would copy the files again if a power cut left them empty
    layout.folded_list.unlink()


def _fold(store: Checkpoints) -> None:
    layout = store.layout
    present = store.compare(store.edition)
    folded = {path: entry for path, entry in present.items() if entry.is_kept and (entry.shared or entry.is_folder)}
    # The next run's first request needs these, and must not wait for the rest.
    for path in needed_for_a_prompt(store.areas.files):
        if path in folded and not folded[path].is_folder:
            del folded[path]
    # Unfolding needs room, so a thread that may be filling the disk must stay able to delete its files.
    if disk_size(present) - disk_size(folded) > max(disk_size(folded), _MUCH_OF_ITS_OWN):
        return
    store.save_difference(Snapshot(folded, pack_size=0), layout.folded_list)
    # The stamps are of no more use, and without them the list is small.
    store.save_difference(store.load(layout.latest_checkpoint), layout.latest_checkpoint)
    _remove(store.areas, folded, store.check)


def _remove(areas: Areas, folded: Tree, check: Check) -> None:
    folders = [areas.host_path(path) for path, entry in folded.items() if entry.is_folder and path not in ROOTS]
    for folder in folders:
        os.chmod(folder, stat.S_IRWXU)  # noqa: PTH101
    files = [areas.host_path(path) for path, entry in folded.items() if not entry.is_folder]
    batches = [files[start : start + _FILES_AT_A_TIME] for start in range(0, len(files), _FILES_AT_A_TIME)]
    removals = [_removers.submit(_remove_files, batch, check) for batch in batches]
    wait(removals)  # even if one fails, since none may go on once the files can be asked for again
    for removal in removals:
        removal.result()
    for folder in reversed(folders):
        with suppress(OSError):  # it holds something of the thread's own
            os.rmdir(folder)  # noqa: PTH106


def _remove_files(paths: list[str], check: Check) -> None:
    for path in paths:
        check()
        os.unlink(path)  # noqa: PTH108
