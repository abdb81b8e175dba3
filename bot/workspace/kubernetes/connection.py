"""The bot's one connection to a pod's keeper, through the API server, so that the pod needs no network at all."""

import asyncio
import time
from collections.abc import Callable
from contextlib import suppress

import aiohttp

from bot.concurrency import uninterrupted
from bot.workspace.base import NoSandbox, Unavailable, WorkspaceError
from bot.workspace.kubernetes import manifest
from bot.workspace.kubernetes.api import Cluster
from bot.workspace.kubernetes.contract import SILENCE_SECONDS, VERSION
from bot.workspace.kubernetes.link import Link

BEAT_SECONDS = 1
_INPUT, _OUTPUT = b"\0", b"\1"
_FRAME_BYTES = 2**18


class OtherVersion(NoSandbox):
    def __init__(self) -> None:
        super().__init__("STEERBOT_KUBERNETES_IMAGE holds another version of steerbot. Name the bot's own image.")


class Connection:
    def __init__(self, cluster: Cluster, pod: str, vouched_until: Callable[[], float]) -> None:
        """`vouched_until` is the latest `time.monotonic` at which the pod's commands may live."""
        self.link = Link(self._send, {})
        self._cluster = cluster
        self._pod = pod
        self._vouched_until = vouched_until
        self._unsent = bytearray()
        self._has_unsent = asyncio.Event()
        self._refusal: NoSandbox | None = None
        self._tasks = [asyncio.create_task(self._carry())]

    async def greet(self) -> None:
        """Raises `Unavailable` if the keeper is not there, or not yet."""
        try:
            async with asyncio.timeout(SILENCE_SECONDS):
                version, their_time = await self.link.ask("hello", tuple[int, float])
        except (WorkspaceError, TimeoutError):
            raise self._refusal or Unavailable("its keeper does not answer") from None
        if version != VERSION:
            raise OtherVersion
        self._tasks.append(asyncio.create_task(self._keep_beating(their_time)))

    async def close(self) -> None:
        self.link.close("was given up")
        await uninterrupted(self._end())

    async def _end(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)
        await self.link.until_quiet()

    def _send(self, data: bytes) -> None:
        self._unsent += data
        self._has_unsent.set()

    async def _carry(self) -> None:
        try:
            async with self._cluster.execute(self._pod, manifest.KEEPER, manifest.BRIDGE) as socket:
                parts = [
                    asyncio.create_task(part)
                    for part in (self._read(socket), self._write(socket), self._until_closed())
                ]
                try:
                    await asyncio.wait(parts, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    self.link.close("was lost, or its connection was")
                    for part in parts:
                        part.cancel()
        except NoSandbox as refusal:
            self._refusal = refusal
        except Unavailable:
            pass
        finally:
            self.link.close("cannot be reached")

    async def _until_closed(self) -> None:
        await self.link.closed.wait()

    async def _read(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        async for message in socket:
            if message.type is aiohttp.WSMsgType.BINARY and message.data[:1] == _OUTPUT:
                self.link.feed(message.data[1:])

    async def _write(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        with suppress(aiohttp.ClientError, OSError):
            while await self._has_unsent.wait():
                frame = _INPUT + self._unsent[:_FRAME_BYTES]
                del self._unsent[:_FRAME_BYTES]
                if not self._unsent:
                    self._has_unsent.clear()
                await socket.send_bytes(frame)

    async def _keep_beating(self, their_time: float) -> None:
        """Without beats the keeper kills all commands, so none outlives a bot that is frozen, cut off or replaced."""
        try:
            while True:
                offset = their_time - time.monotonic()  # their clock is at least this far ahead
                until = min(time.monotonic() + SILENCE_SECONDS, self._vouched_until())
                async with asyncio.timeout(SILENCE_SECONDS):
                    their_time = await self.link.ask("beat", float, until + offset)
                pause = max(0.05, min(BEAT_SECONDS, (until - time.monotonic()) / 4))
                began = time.monotonic()
                await asyncio.sleep(pause)
                their_time += time.monotonic() - began
        except (WorkspaceError, TimeoutError):
            self.link.close("stopped answering")
