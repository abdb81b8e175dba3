"""The saves of one scope, in order. Of two writers that would follow the same save, only one can.

A save is a numbered head that names its parts. Adding the next number is the one step that makes a save, and it fails
if that number is taken. So a writer that has been overtaken can neither replace a newer save nor remove its parts.
"""

from collections.abc import Iterable
from dataclasses import astuple, dataclass, field, replace

import msgpack

from bot.core.shelf import Shelf
from bot.workspace.base import WorkspaceError
from bot.workspace.shelving.parts import PART, Damaged, Manifest, PartGone

_HEAD = "head-"
_FORMAT = 1
_MOST_READS = 10


class Overtaken(WorkspaceError):
    def __init__(self) -> None:
        super().__init__("These files have been taken over elsewhere, or removed, so this copy cannot be saved.")


@dataclass(frozen=True, slots=True)
class Head:
    """Stored as a list, so the order of the fields is part of the format."""

    number: int = 0  # 0 stands for the time before the first
    writer: str = ""
    manifest: Manifest = field(default_factory=Manifest)
    note: bytes | None = None
    project: str = ""  # the key of a thread's project
    edition: str = ""  # the id of the edition that its listing differs from
    is_made: bool = False  # it has the ready mark
    turn: int = 0  # its writer's count of requests, by which one that arrives late is known


class Heads:
    """It also meets `Parts`."""

    def __init__(self, shelf: Shelf, scope: str) -> None:
        self._shelf = shelf
        self._scope = scope

    async def get(self, name: str) -> bytes | None:
        return await self._shelf.get(self._scope, name)

    async def put(self, name: str, data: bytes) -> None:
        await self._shelf.add(self._scope, name, data)  # a part is never replaced

    async def sizes(self) -> dict[str, int]:
        return await self._shelf.sizes(self._scope)

    async def clear(self) -> None:
        """The heads first, so that what an interrupted removal leaves is not taken for a save."""
        await self._shelf.remove(self._scope, [name for name in await self.sizes() if name.startswith(_HEAD)])
        await self._shelf.clear(self._scope)

    async def latest(self) -> Head:
        for _ in range(_MOST_READS):
            number = _highest(await self.sizes())
            if not number:
                return Head()
            if data := await self.get(_name(number)):  # or else a newer one has just replaced it
                return _decode(data)
        raise Damaged("their last save cannot be found")

    async def follow(self, previous: Head, head: Head, *, tidy: bool = True) -> Head:
        """Makes `head` the last save, and returns it with its number. `tidy` removes all that it does not name."""
        head = replace(head, number=previous.number + 1)
        before = await self.sizes()
        if _highest(before) != previous.number:
            raise Overtaken
        if not head.manifest.names <= before.keys():
            raise PartGone
        if not await self._shelf.add(self._scope, _name(head.number), _encode(head)):
            raise Overtaken
        # The number may also have been free because a later save had removed that head, or because all was cleared.
        after = await self.sizes()
        if _highest(after) != head.number:
            raise Overtaken
        if previous.number and _name(previous.number) not in after:
            await self._shelf.remove(self._scope, [_name(head.number)])
            raise Overtaken
        # Only what was there before, since another writer may already be sending the parts of the next.
        unneeded = {name for name in before if name.startswith((PART, _HEAD))} - head.manifest.names
        if tidy and unneeded:
            await self._shelf.remove(self._scope, unneeded)
        return head


def _name(number: int) -> str:
    return f"{_HEAD}{number}"


def _highest(names: Iterable[str]) -> int:
    return max((int(name.removeprefix(_HEAD)) for name in names if name.startswith(_HEAD)), default=0)


def _encode(head: Head) -> bytes:
    return msgpack.packb((_FORMAT, *astuple(head)))


def _decode(data: bytes) -> Head:
    try:
        format_, *fields = msgpack.unpackb(data, use_list=False)
        if format_ != _FORMAT:
            raise WorkspaceError("A newer steerbot has saved these files. Upgrade this one.")
        head = Head(*fields)
        return replace(head, manifest=Manifest(*head.manifest))
    except (msgpack.UnpackException, TypeError, ValueError):
        raise Damaged("their last save cannot be read") from None
