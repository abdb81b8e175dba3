"""How a pod's requests and the bot's answers are written. A request is a list: its name, then its arguments."""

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


async def call(ask: Ask, name: str, *arguments: object) -> Any:
    return unpack(await ask(pack((name, *arguments))))


class AskedParts:
    """The parts of one place, from inside a pod."""

    def __init__(self, ask: Ask, place: str) -> None:
        self._ask = ask
        self._place = place

    async def get(self, name: str) -> bytes | None:
        data: bytes | None = await call(self._ask, "get", self._place, name)
        return data

    async def put(self, name: str, data: bytes) -> None:
        if self._place != THREAD:
            raise WorkspaceError("A pod cannot change its project.")
        await call(self._ask, "put", name, data)
