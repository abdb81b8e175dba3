"""The bot's side of the processes in one pod: their output, their streams and their ways out."""

import asyncio
import itertools
import socket
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from dataclasses import dataclass
from typing import TypeVar

from bot.concurrency import Tasks, uninterrupted
from bot.workspace.base import KILLED, CommandResult, WorkspaceError
from bot.workspace.kubernetes.contract import Files, Way
from bot.workspace.kubernetes.link import Link
from bot.workspace.kubernetes.ways import Grant, Ways, pull, push
from bot.workspace.output import MAX_OUTPUT_BYTES, Output

T = TypeVar("T")


@dataclass(frozen=True, slots=True, kw_only=True)
class RemoteProcess:
    stdin: asyncio.StreamWriter
    stdout: asyncio.StreamReader
    stderr: asyncio.StreamReader
    refused_hosts: Sequence[str]
    exit_code: asyncio.Future[int]

    async def wait(self) -> int:
        return await asyncio.shield(self.exit_code)


class Processes:
    def __init__(self, link: Link) -> None:
        self.ways = Ways(link)
        self._link = link
        self._numbers = itertools.count(1)
        self._outputs: dict[int, Output] = {}
        self._streams: dict[int, asyncio.Future[tuple[int, int]]] = {}
        self._exit_codes: dict[int, asyncio.Future[int]] = {}
        link.handlers |= {"output": self._output, "spawned": self._spawned, "exited": self._exited}
        link.handlers |= self.ways.handlers

    async def run(
        self, command: str, timeout: float | None, credentials: Mapping[str, str] | None, output: Output
    ) -> CommandResult:
        """The result has only the keeper's own remarks. What the command wrote is in `output`."""
        number = next(self._numbers)
        self._outputs[number] = output
        try:
            return await self._link.call("run", CommandResult, number, command, timeout, credentials)
        finally:
            del self._outputs[number]

    @asynccontextmanager
    async def spawn(
        self, argv: Sequence[str], env: Mapping[str, str], seed: Files, grant: Grant
    ) -> AsyncIterator[RemoteProcess]:
        number = next(self._numbers)
        way = Way(f"process {number}")
        loop = asyncio.get_running_loop()
        streams = self._streams[number] = loop.create_future()
        exit_code = self._exit_codes[number] = loop.create_future()
        async with AsyncExitStack() as stack:
            stack.callback(self._streams.pop, number)
            stack.callback(self._exit_codes.pop, number)
            stack.enter_context(self.ways.granting(way.name, grant))
            (stdin, from_stdin), (to_stdout, stdout), (to_stderr, stderr) = [await _pipe(stack) for _ in range(3)]
            tasks = Tasks()
            stack.push_async_callback(lambda: uninterrupted(tasks.close()))
            life = asyncio.create_task(self._link.call("spawn", object, number, list(argv), dict(env), seed, way))
            life.add_done_callback(lambda _: _settle(exit_code, KILLED))
            stack.push_async_callback(lambda: uninterrupted(_end(life)))
            await asyncio.wait([life, streams], return_when=asyncio.FIRST_COMPLETED)
            if not streams.done():
                await life
            main, errors = streams.result()
            tasks.spawn(push(self._link, from_stdin, main))
            tasks.spawn(pull(self._link, main, to_stdout))
            tasks.spawn(pull(self._link, errors, to_stderr))
            yield RemoteProcess(
                stdin=stdin, stdout=stdout, stderr=stderr, refused_hosts=grant.refused, exit_code=exit_code
            )

    async def _output(self, number: int, chunk: bytes) -> int:
        """Returns how much is unread, by which the keeper knows when to kill the command."""
        output = self._outputs.get(number)
        if output is None:
            return 0
        output.began.set()
        if chunk:
            output.add(chunk)
        return output.unread_bytes

    async def _spawned(self, number: int, main: int, errors: int) -> None:
        _settle(self._streams.get(number), (main, errors))

    async def _exited(self, number: int, code: int) -> None:
        _settle(self._exit_codes.get(number), code)


def _settle(future: asyncio.Future[T] | None, value: T) -> None:
    if future and not future.done():
        future.set_result(value)


async def _end(life: asyncio.Task[object]) -> None:
    life.cancel()
    with suppress(asyncio.CancelledError, WorkspaceError):
        await life


async def _pipe(stack: AsyncExitStack) -> tuple[asyncio.StreamWriter, asyncio.StreamReader]:
    near, far = socket.socketpair()
    _, writer = await asyncio.open_connection(sock=near)
    stack.enter_context(closing(writer))
    reader, unused = await asyncio.open_connection(sock=far, limit=MAX_OUTPUT_BYTES)
    stack.enter_context(closing(unused))
    return writer, reader
