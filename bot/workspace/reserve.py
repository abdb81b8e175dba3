"""The last of the data volume is the journal's. Nothing that a workspace or a project writes may take it."""

import asyncio
import errno
import os
from pathlib import Path
from typing import NamedTuple

from bot.workspace.process import Child

MB = 2**20
MAX_RESERVE = 512 * MB
ALLOWANCE = MB  # cleaning up takes some writing too
WATCH_INTERVAL = 0.02
NO_ROOM = "the bot's disk is nearly full, and the rest is kept for its journal"
_BYTES_PER_INODE = 2**16  # so that running out of inodes counts as running out of space


class Space(NamedTuple):
    free: int
    reserve: int

    @property
    def room(self) -> int:
        """What threads can still have."""
        return max(0, self.free - self.reserve)

    @property
    def is_critical(self) -> bool:
        return self.free < self.reserve // 2


def space_at(place: Path | int) -> Space:
    volume = os.statvfs(place)
    free = volume.f_bavail * volume.f_frsize
    if volume.f_files:
        free = min(free, volume.f_favail * _BYTES_PER_INODE)
    return Space(free, reserve=min(MAX_RESERVE, volume.f_blocks * volume.f_frsize // 8))


def require_room(place: Path | int, size: int, *, written: int = 0) -> None:
    """Before the bot writes `size` more bytes of a job. A small job may have some of the reserve."""
    space = space_at(place)
    floor = space.reserve // 2 if written + size <= ALLOWANCE else space.reserve
    if size and space.free - size < floor:
        raise OSError(errno.ENOSPC, NO_ROOM)


async def kill_before_reserve(place: Path, child: Child) -> None:
    """For one of the bot's own programs."""
    free_at_start = space_at(place).free
    while (space := space_at(place)).room or free_at_start - space.free <= ALLOWANCE:  # noqa: ASYNC110
        await asyncio.sleep(WATCH_INTERVAL)
    child.kill_reason = NO_ROOM
    child.send_kill()
