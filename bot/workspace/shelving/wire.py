"""How a pod's requests and the bot's answers are written. A request is a list: the pod's token, a name, arguments."""

import secrets
from collections.abc import Awaitable, Callable
from typing import Any

import msgpack

from bot.workspace.base import WorkspaceError

Ask = Callable[[bytes], Awaitable[bytes]]

# The places from which a pod can read. It writes only to the first.
THREAD = "thread"
MIRROR = "mirror"
PROJECT = "project"
EDITION = "edition"


def pack(value: object) -> bytes:
    return msgpack.packb(value)


def unpack(data: bytes) -> Any:
    return msgpack.unpackb(data, use_list=False, max_array_len=2**17, max_map_len=2**10)


class Line:
    """One pod's way to the bot, whichever bot that is."""

    def __init__(self, ask: Ask) -> None:
        self.token = secrets.token_hex(16)
        self._ask = ask

    async def call(self, name: str, *arguments: object) -> Any:
        return unpack(await self._ask(pack((self.token, name, *arguments))))


class AskedParts:
    """The parts of one place, from inside a pod."""

    def __init__(self, line: Line, place: str) -> None:
        self._line = line
        self._place = place

    async def get(self, name: str) -> bytes | None:
        data: bytes | None = await self._line.call("get", self._place, name)
        return data

    async def put(self, name: str, data: bytes) -> None:
        if self._place != THREAD:
            raise WorkspaceError("A pod cannot change its project.")
        await self._line.call("put", name, data)
