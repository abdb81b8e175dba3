"""Kills the runs' processes once a lease runs out, even while the bot itself is frozen.

A warden process lives until the earliest end of this process's tenures. Beside each sandbox and MCP server, a shell
waits for the warden's death. So a warden that is killed takes them along too, and the tenures end with it.
"""

import asyncio
import os
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from math import inf

from bot.concurrency import Tasks
from bot.core.tenure import STEADY_CLOCK, Tenure
from bot.workspace import lifeline, warden
from bot.workspace.process import Child, Stdio

_STDIO = Stdio(subprocess.PIPE, subprocess.PIPE, subprocess.DEVNULL)


class _Warden:
    def __init__(self) -> None:
        self.child = Child([sys.executable, "-I", "-S", warden.__file__, str(STEADY_CLOCK)], None, _STDIO, bufsize=0)
        assert self.child.stdin
        self._input = self.child.stdin.fileno()
        os.set_blocking(self._input, False)
        self.lifeline = lifeline.Lifeline(self.child.popen.pid)
        lifeline.in_use.append(self.lifeline)

    def live_until(self, deadline: float) -> None:
        if not self.lifeline.is_cut:
            with suppress(OSError):  # it is dead, which is noticed elsewhere
                os.write(self._input, warden.DEADLINE.pack(deadline))

    def kill(self) -> None:
        self.lifeline.is_cut = True
        self.child.send_kill()

    async def close(self) -> None:
        lifeline.in_use.remove(self.lifeline)
        self.kill()
        with self.child.popen:
            await self.child.kill()


class DeadMansSwitch:
    def __init__(self) -> None:
        self._tenures: list[Tenure] = []
        self._tasks = Tasks()
        self._mending = asyncio.Lock()
        self._all_have_left = asyncio.Event()
        self._all_have_left.set()
        self._warden = self._new_warden()

    async def aclose(self) -> None:
        await self._tasks.close()
        await self._warden.close()

    @asynccontextmanager
    async def tied_to(self, tenure: Tenure) -> AsyncIterator[None]:
        """The platforms of one process share MCP servers, so the end of one tenure is the end of all."""
        await self._mend()
        self._tenures.append(tenure)
        self._all_have_left.clear()
        try:
            with tenure.watched_by(self._follow_tenures):
                yield
        finally:
            self._tenures.remove(tenure)
            self._follow_tenures()
            if not self._tenures:
                self._all_have_left.set()

    async def _mend(self) -> None:
        """Only when no run of an ended tenure is left, which could start something under the new warden."""
        async with self._mending:
            if self._warden.lifeline.is_cut:
                await self._all_have_left.wait()
                dead, self._warden = self._warden, self._new_warden()
                await dead.close()

    def _new_warden(self) -> _Warden:
        new = _Warden()
        self._tasks.spawn(self._notice_death(new))
        return new

    async def _notice_death(self, watched: _Warden) -> None:
        await watched.child.ended()
        if watched is self._warden:
            self._cut()

    def _follow_tenures(self) -> None:
        if any(tenure.why_ended for tenure in self._tenures):
            self._cut()
        self._warden.live_until(min((tenure.until for tenure in self._tenures), default=inf))

    def _cut(self) -> None:
        self._warden.kill()
        for tenure in self._tenures:
            if tenure.holds:
                tenure.end("its commands have been killed")
