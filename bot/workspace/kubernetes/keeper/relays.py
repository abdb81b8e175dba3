"""Stand-ins, in the keeper, for two things that the bot has: a command's output and its way to services."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import cast

from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError
from bot.workspace.kubernetes.contract import OUTSIDE, Way
from bot.workspace.kubernetes.link import Link
from bot.workspace.output import Output

_GATHER_SECONDS = 0.02  # a short command's output goes with its result


class RelayedOutput(Output):
    """All of it goes to the bot as it is, since only the bot can mask it."""

    def __init__(self, link: Link, number: int) -> None:
        super().__init__()
        self._link = link
        self._number = number
        self._unread_there = 0

    @property
    def unread_bytes(self) -> int:
        return len(self._data) + self._unread_there

    async def keep_sending(self) -> None:
        await self.began.wait()
        with suppress(WorkspaceError):
            while True:
                chunk = self._take()
                self._unread_there += len(chunk)
                self._unread_there = cast(int, await self._link.tell("output", self._number, chunk))
                await self.grew.wait()
                await asyncio.sleep(_GATHER_SECONDS)

    def send_rest(self) -> None:
        if chunk := self._take():
            self._link.tell("output", self._number, chunk)

    async def rest(self, mask: Mask) -> str:
        return ""

    def _take(self) -> bytes:
        self.grew.clear()
        chunk, self._data = bytes(self._data), bytearray()
        return chunk


@dataclass(frozen=True, slots=True)
class RelayedGateway:
    """It only names a way. The door that is opened for it brings the rest."""

    link: Link
    way: Way

    @property
    def variables(self) -> Mapping[str, str]:
        return {}

    @property
    def loopback_ports(self) -> Sequence[int]:
        return ()

    def serves(self, host: str, port: int) -> bool:
        """A keeper asks only about its project's host."""
        return self.way.serves_project

    async def trusted(self) -> bytes:
        return b""

    async def serve(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int, received: bytes
    ) -> None:
        raise WorkspaceError("Only the bot serves a pod's connections.")

    def for_approved_command(self) -> "RelayedGateway":
        return replace(self, way=replace(self.way, name=OUTSIDE))

    async def outwait(self, seconds: float) -> str:
        if self.way.holds_requests:
            return await self.link.ask("outwait", str, self.way.name, seconds)
        return await asyncio.sleep(seconds, "")
