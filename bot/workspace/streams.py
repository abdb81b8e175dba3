"""Talking to a long-lived child through its pipes."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass
from typing import IO

from bot.concurrency import uninterrupted
from bot.workspace.output import MAX_OUTPUT_BYTES
from bot.workspace.process import Started


@dataclass(frozen=True, slots=True, kw_only=True)
class LocalProcess:
    child: Started
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    refused_hosts: list[str]  # grows while it runs

    async def wait(self) -> int:
        await self.child.ended()
        return await self.child.kill()


async def connect(child: Started, refused_hosts: list[str], pipes: ExitStack) -> LocalProcess:
    """The streams stay open until `pipes` is closed."""
    return await uninterrupted(_connect(child, refused_hosts, pipes))  # or a pipe would be left with no owner


async def _connect(child: Started, refused_hosts: list[str], pipes: ExitStack) -> LocalProcess:
    return LocalProcess(
        child=child,
        stdout=await _reader(child.stdout, pipes),
        stderr=await _reader(child.stderr, pipes),
        stdin=await _writer(child.stdin, pipes),
        refused_hosts=refused_hosts,
    )


async def _reader(pipe: IO[bytes] | None, pipes: ExitStack) -> asyncio.StreamReader:
    loop = asyncio.get_running_loop()
    reader = asyncio.StreamReader(MAX_OUTPUT_BYTES)
    transport, _ = await loop.connect_read_pipe(lambda: asyncio.StreamReaderProtocol(reader), pipe)
    pipes.callback(transport.close)
    return reader


async def _writer(pipe: IO[bytes] | None, pipes: ExitStack) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    # Nothing is read, but `drain` needs this protocol's flow control.
    protocol = asyncio.StreamReaderProtocol(asyncio.StreamReader())
    transport, _ = await loop.connect_write_pipe(lambda: protocol, pipe)
    pipes.callback(transport.close)
    return asyncio.StreamWriter(transport, protocol, reader=None, loop=loop)
