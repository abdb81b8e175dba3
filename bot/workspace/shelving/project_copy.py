"""A thread's project in its pod: the mirror, one edition's list, and as much of the pack as that edition uses."""

import asyncio
import json
from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from bot.workspace.layout import ProjectLayout
from bot.workspace.shelving import wire
from bot.workspace.shelving.listing import Chunk
from bot.workspace.shelving.origin import Origin
from bot.workspace.shelving.parts import Damaged, Manifest, PartGone, Transfer, transferring
from bot.workspace.shelving.replica import Replica
from bot.workspace.trees import load_or_empty

_MOST_TRIES = 5


class ProjectCopy:
    def __init__(self, layout: ProjectLayout, line: wire.Line) -> None:
        self._layout = layout
        self._line = line
        self._mirror = Replica(layout.base)
        self._mirrored: Manifest | None = None
        self._updating = asyncio.Lock()

    async def facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = json.loads(await self._line.call("facts"))
        return facts

    async def update_mirror(self) -> None:
        async with self._updating:
            await self._from_latest(wire.MIRROR, self._write_mirror)

    async def bring_edition(self, list_file: Path) -> Origin:
        names = await self._line.call("edition_parts")
        origin = await transferring(wire.AskedParts(self._line, wire.EDITION), partial(self._origin, names, list_file))
        await self._from_latest(wire.PROJECT, partial(self._write_pack, origin))
        return origin

    async def _from_latest(self, place: str, write: Callable[[Manifest, Transfer], None]) -> None:
        """A later save of a project has all that a thread needs of an earlier one."""
        for tries_left in reversed(range(_MOST_TRIES)):
            manifest = Manifest(*await self._line.call("manifest", place))
            try:
                return await transferring(wire.AskedParts(self._line, place), partial(write, manifest))
            except PartGone:
                if not tries_left:
                    raise
        return None

    def _write_mirror(self, manifest: Manifest, transfer: Transfer) -> None:
        if manifest != self._mirrored:
            self._mirrored = None
            self._mirror.update(manifest, transfer, tops=[self._layout.upstream.name])
            self._mirrored = manifest

    def _origin(self, names: list[str], list_file: Path, transfer: Transfer) -> Origin:
        list_file.parent.mkdir(parents=True, exist_ok=True)
        with list_file.open("wb") as file:
            file.writelines(transfer.fetch(names))
        return Origin(load_or_empty(list_file).tree, self._layout.pack)

    def _write_pack(self, origin: Origin, manifest: Manifest, transfer: Transfer) -> None:
        project = Replica(self._layout.base)
        name = self._layout.pack.name
        pack = project.load(manifest, transfer).get(name)
        spans = origin.spans()
        if pack is None or (spans and spans[-1][1] > pack.size):
            raise Damaged("their project's files are missing")
        needed = tuple(chunk for chunk in pack.chunks or () if _overlaps(chunk, spans))
        project.writer(transfer).extend(name, pack._replace(chunks=needed), present=None)


def _overlaps(chunk: Chunk, spans: list[tuple[int, int]]) -> bool:
    start, length, _ = chunk
    before_its_end = bisect_left(spans, (start + length, 0))
    return before_its_end > 0 and spans[before_its_end - 1][1] > start
