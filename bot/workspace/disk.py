"""Keeping one thread's writing from becoming everyone's problem.

A command may take only a share of what the journal's reserve leaves, and a thread only so much in all.
Free space is cheap to ask for, so it is watched all the time; files are counted only when it has dropped.
"""

import asyncio
import os
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

from bot.workspace.areas import Areas
from bot.workspace.base import WorkspaceError
from bot.workspace.folder import Folder
from bot.workspace.halting import Check, haltable
from bot.workspace.layout import Layout
from bot.workspace.pack import data_extents
from bot.workspace.process import Started
from bot.workspace.reserve import ALLOWANCE, MB, WATCH_INTERVAL, space_at

SHARE = 0.75  # of what is free above the reserve; the rest lets other threads go on
RECOUNT_SECONDS = 2  # another thread's deleting can hide this one's writing
_FILE_TOO_LARGE = 128 + 25  # the exit code that SIGXFSZ gives
_ADVICE = "First delete what is not needed, in a command of its own"


@dataclass(slots=True)
class Usage:
    """What a thread's files took when they were last counted, and what may have been added since."""

    counted: int | None = None
    added: int = 0


class _Count(NamedTuple):
    total: int
    written: int  # by files that changed since the process began


class DiskWatch:
    """For one process."""

    def __init__(self, layout: Layout, usage: Usage, *, limit: int, own_folder: Path | None) -> None:
        """`own_folder` is a person's, and does not count toward `limit`."""
        self._layout = layout
        self._usage = usage
        self._limit = limit
        self._own_folder = own_folder
        self._began_ns = time.time_ns() - 10**7  # files get their times from a coarser clock
        self._start = self._space = space_at(layout.data_dir)
        self._share = max(int(self._start.room * SHARE), 0 if self._start.is_critical else ALLOWANCE)
        self._taken = 0  # from the volume while it ran, by anyone
        self._taken_when_counted = 0
        self._written = 0

    @property
    def max_file_bytes(self) -> int | None:
        """For the kernel to enforce, since one call can take a whole disk faster than anything could watch."""
        is_elsewhere = self._own_folder and self._own_folder.stat().st_dev != self._layout.base.stat().st_dev
        return None if is_elsewhere else self._share

    @contextmanager
    def watching(self, child: Started) -> Iterator[None]:
        """It kills the child once that is over a limit. A command that ends at once pays only for a timer."""
        tasks: list[asyncio.Task[None]] = []

        def begin() -> None:
            tasks.extend(map(asyncio.create_task, (self._keep_looking(child), self._keep_counting(child))))

        timer = asyncio.get_running_loop().call_later(self._interval(), begin)
        try:
            yield
        finally:
            timer.cancel()
            for task in tasks:
                task.cancel()

    async def finish(self) -> None:
        """Once the process is dead. Space can be claimed faster than it can be watched, so claims are given back."""
        self._look()
        if self._taken > ALLOWANCE and not self._space.room:
            # Not in a person's own folder, where their own programs may be writing.
            for folder in Areas.of(self._layout).by_prefix().values():
                await haltable(partial(_release_claims, folder, self._began_ns))

    async def verdict(self, exit_code: int, output: str) -> str:
        """Once the process has ended by itself: why, if it passed a limit."""
        # Python and others ignore the signal, and fail with these words instead.
        was_refused = "File too large" in output[-2000:] and self._taken + ALLOWANCE >= self._share
        if exit_code == _FILE_TOO_LARGE or was_refused:
            return self._volume_full()
        return await self._count() if self._may_be_over() else ""

    async def _keep_looking(self, child: Started) -> None:
        while not child.kill_reason:
            self._look()
            # There is no time left to find out whose writing it is.
            if self._space.is_critical and self._taken > ALLOWANCE:
                child.kill_reason = self._volume_full()
            else:
                await asyncio.sleep(self._interval())
        child.send_kill()

    def _interval(self) -> float:
        return WATCH_INTERVAL / 4 if self._space.room < 1024 * MB else WATCH_INTERVAL

    async def _keep_counting(self, child: Started) -> None:
        due = time.monotonic() + RECOUNT_SECONDS
        while not child.kill_reason:
            await asyncio.sleep(WATCH_INTERVAL)
            began = time.monotonic()
            if began > due or self._may_be_over():
                reason = await self._count()
                child.kill_reason = child.kill_reason or reason
                due = time.monotonic() + max(RECOUNT_SECONDS, 50 * (time.monotonic() - began))
        child.send_kill()

    def _look(self) -> None:
        before = self._space
        self._space = space_at(self._layout.data_dir)
        drop = max(0, before.free - self._space.free)
        self._taken += drop
        self._usage.added += drop

    def _may_be_over(self) -> bool:
        uncounted = self._taken - self._taken_when_counted
        if uncounted <= ALLOWANCE:
            return False
        counted = self._usage.counted
        if counted is None or counted + self._usage.added > self._limit:
            return True
        return self._is_past_share(self._written + uncounted)

    def _is_past_share(self, written: int) -> bool:
        return written + ALLOWANCE > self._share or not self._space.room

    async def _count(self) -> str:
        taken, added = self._taken, self._usage.added
        count = await haltable(self._count_files)
        # Only now, since a count that the process's end cuts short must be made again.
        self._taken_when_counted = taken
        self._usage.added = max(0, self._usage.added - added)
        before = self._usage.counted
        self._usage.counted = count.total
        grown = self._taken if before is None else max(self._taken, count.total - before)
        self._written = min(count.written, grown)
        if self._written <= ALLOWANCE:
            return ""
        if count.total > self._limit:
            used = f"this thread's files take {count.total // MB:,} MB"
            return f"{used}, and its limit is {self._limit // MB:,} MB (STEERBOT_SANDBOX_DISK_MB). {_ADVICE}"
        return self._volume_full() if self._is_past_share(self._written) else ""

    def _count_files(self, check: Check) -> _Count:
        layout = self._layout
        count = _count(layout.base, self._began_ns, check, skip=layout.checkpoints)
        if self._own_folder:
            written = _count(self._own_folder, self._began_ns, check, skip=layout.data_dir).written
            return _Count(count.total, count.written + written)
        return count

    def _volume_full(self) -> str:
        return (
            f"the bot's disk is filling up. It has {self._space.free // MB:,} MB free, and this command could write "
            f"{self._share // MB:,} MB. {_ADVICE}"
        )


def _count(folder: Path, since_ns: int, check: Check, *, skip: Path) -> _Count:
    """Only sizes are read, so a command gains nothing by putting a link on the way."""
    total = 0
    written = 0
    linked = set()
    skipped = str(skip)
    pending = [str(folder)]
    while pending:
        with suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                check()
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    if stat.S_ISDIR(status.st_mode):
                        pending += [entry.path] if entry.path != skipped else []
                    elif status.st_ino in linked:
                        continue
                    elif status.st_nlink > 1:
                        linked.add(status.st_ino)
                    total += status.st_blocks * 512
                    written += status.st_blocks * 512 if status.st_ctime_ns >= since_ns else 0
    return _Count(total, written)


def _release_claims(folder: Folder, since_ns: int, check: Check) -> None:
    """Makes holes of the ends of new files that were allocated and never written. No content changes."""
    with suppress(WorkspaceError):
        for _, parent, entry in folder.walk(".", skip=lambda *_: False):
            check()
            with suppress(OSError):
                status = entry.stat(follow_symlinks=False)
                is_large = stat.S_ISREG(status.st_mode) and status.st_blocks * 512 > ALLOWANCE
                if is_large and status.st_ctime_ns >= since_ns:
                    _release_end(entry.name, parent, status)


def _release_end(name: str, parent: int, status: os.stat_result) -> None:
    file = os.open(name, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        data_end = max((start + length for start, length in data_extents(file, status.st_size)), default=0)
        if status.st_blocks * 512 > data_end + ALLOWANCE:
            os.ftruncate(file, data_end)
            os.ftruncate(file, status.st_size)
    finally:
        os.close(file)
