"""Copies of a project's edition. Spare ones are made ahead, so that a thread seldom waits for its own."""

import asyncio
from contextlib import suppress
from functools import partial

import psutil

from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.copying import copy_out
from bot.workspace.folder import remove_tree
from bot.workspace.halting import Check, haltable, locked
from bot.workspace.layout import Layout, ProjectLayout
from bot.workspace.pack import Pack
from bot.workspace.reserve import space_at
from bot.workspace.trees import Snapshot, as_difference, as_whole, load_heading, load_or_empty, save_snapshot

_ROOM_FOR_SPARE = 5  # in copies


class Copies:
    def __init__(self, layout: ProjectLayout) -> None:
        self._layout = layout
        self._copying = asyncio.Lock()  # side by side they would all take longer than one after another
        self._waiting = 0

    async def hand_over(self, place: Layout) -> None:
        """Replaces all that `place` holds with the current edition."""
        if await haltable(partial(self._take_spare, place)):
            return
        self._waiting += 1
        try:
            async with self._copying:
                if not await haltable(partial(self._take_spare, place)):
                    await haltable(partial(self._fill_for_thread, place))
        finally:
            self._waiting -= 1

    async def make_spares(self) -> None:
        """Unless a thread is waiting for its copy."""
        for spare in self._layout.spares:
            if self._waiting:
                return
            try:
                async with self._copying, locked(self._layout.spare_lock):
                    await haltable(partial(self._fill_spare, spare))
            except OSError as error:
                raise WorkspaceError(f"There is no spare copy: {error}.") from None

    def _take_spare(self, place: Layout, check: Check) -> bool:
        remove_tree(place.base)
        place.base.parent.mkdir(parents=True, exist_ok=True)
        for spare in self._layout.spares:
            try:
                spare.base.rename(place.base)
            except FileNotFoundError:
                continue
            self._fill_for_thread(place, check)
            return True
        return False

    def _fill_for_thread(self, place: Layout, check: Check) -> None:
        self._fill(place, check)
        self._layout.link_upstream(place)

    def _fill_spare(self, spare: Layout, check: Check) -> None:
        """Under another name, since a thread may take it at any moment."""
        if self._is_current(spare):
            return
        # Threads need the room more than a spare does.
        if space_at(self._layout.base).room < _ROOM_FOR_SPARE * load_heading(self._layout.edition).facts.get("size", 0):
            return
        draft = self._layout.spare_draft
        remove_tree(draft.base)
        with suppress(FileNotFoundError):
            spare.base.rename(draft.base)
        self._fill(draft, check)
        draft.base.rename(spare.base)

    def _is_current(self, place: Layout) -> bool:
        edition = load_heading(self._layout.edition)
        return _facts_of(place) == {"id": edition.facts["id"], "boot": _this_boot()}

    def _fill(self, place: Layout, check: Check) -> None:
        """If `place` holds an untouched copy of an older edition, only the difference is written."""
        if self._is_current(place):
            return
        # What a copy wrote may not have reached the disk before a power cut.
        if _facts_of(place).get("boot") != _this_boot():
            remove_tree(place.base)
        present = as_whole(load_or_empty(place.latest_checkpoint), load_or_empty(place.edition).tree).tree
        try:
            place.checkpoints.mkdir(parents=True, exist_ok=True)
            for path in (place.latest_checkpoint, place.edition):
                path.unlink(missing_ok=True)
            place.edition.hardlink_to(self._layout.edition)  # the link keeps it once the project has a newer one
            edition = load_or_empty(place.edition)
            with self._layout.pack.open("rb") as file:
                pack = Pack(file.fileno(), check, shared=file.fileno())
                copied = copy_out(Areas.of(place), pack, edition.tree, present=present)
            facts = {"id": edition.facts["id"], "boot": _this_boot()}
            latest = as_difference(Snapshot(copied, pack_size=0, facts=facts), edition.tree, with_stamps=True)
            save_snapshot(latest, place.latest_checkpoint)
        except BaseException:
            remove_tree(place.base)
            raise


def _facts_of(place: Layout) -> dict[str, object]:
    try:
        return load_heading(place.latest_checkpoint).facts
    except (OSError, EOFError):  # a power cut has damaged it
        return {}


def _this_boot() -> int:
    return round(psutil.boot_time() / 10)  # it moves a little when the clock is set
