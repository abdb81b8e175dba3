"""One sandbox in which many commands run, through `executor.py`. They share its network and see each other."""

import asyncio
import itertools
import shlex
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from bot.concurrency import uninterrupted
from bot.workspace import cuts, executor, streams
from bot.workspace.base import KILLED, WorkspaceError
from bot.workspace.gateway import Gateway
from bot.workspace.launcher import Launcher
from bot.workspace.output import Output
from bot.workspace.process import PIPED, Started
from bot.workspace.residence import Residence
from bot.workspace.rights import Rights
from bot.workspace.running import RunningCommand

START_TIMEOUT = 60
KILL_TIMEOUT = 2  # after this, the whole sandbox is killed instead
MAX_ERROR_CHARS = 300
_SOURCE = Path(executor.__file__).read_bytes()
_RUN_FROM_INPUT = f"exec(open(0, 'rb', closefd=False).read({len(_SOURCE)}))"
# The executor's own shell stays, to adopt and reap the command's orphans. It reads all of this before it runs any.
_SCRIPT = """{{ ulimit -f {blocks} 2>/dev/null; command -v bash >/dev/null && set bash || set sh
"$1" -c {command} </dev/null; exit; }}
"""


@dataclass(slots=True)
class _Command:
    output: Output
    ended: asyncio.Event = field(default_factory=asyncio.Event)
    exit_code: int = KILLED
    kill_reason: str = ""


class Session:
    """It starts at once, in a task of its own. When that task has ended, every process in the sandbox is dead."""

    def __init__(self, launcher: Launcher, residence: Residence, gateway: Gateway | None) -> None:
        self._rights = Rights(is_executor=True, gateway=gateway)
        self._launcher = launcher
        self._residence = residence
        self._numbers = itertools.count(1)
        self._commands: dict[int, _Command] = {}
        self._process: streams.LocalProcess | None = None
        self._settled = asyncio.Event()  # it is ready, or never will be
        self._failure = "it was closed"
        self._is_ending = False
        launcher.sandbox.shared_count += 1
        self._task = asyncio.create_task(self._live())
        self._task.add_done_callback(self._ended)

    @property
    def is_usable(self) -> bool:
        return not self._is_ending and not (self._process and self._process.child.kill_reason)

    async def close(self) -> None:
        if not self._is_ending:
            self._is_ending = True
            self._begin_to_end()
        await uninterrupted(self._until_ended())

    def _begin_to_end(self) -> None:
        if self._process is None:
            self._task.cancel()
        elif self._launcher.sandbox.stays_warm:
            self._process.stdin.close()  # unlike a kill, this leaves it fit to be used again
        else:
            self._process.child.send_kill()

    async def _until_ended(self) -> None:
        await asyncio.wait([self._task], timeout=KILL_TIMEOUT)
        self._task.cancel()
        await asyncio.wait([self._task])

    @asynccontextmanager
    async def start(self, command: str, output: Output) -> AsyncIterator[RunningCommand]:
        """All of the command's processes are dead when the block ends."""
        await self._settled.wait()
        process = self._process
        if process is None or self._task.done():
            raise WorkspaceError(f"Cannot start the sandbox: {self._failure}")
        disk = self._launcher.disk_watch()
        blocks = "unlimited" if disk.max_file_bytes is None else str(disk.max_file_bytes // 512)
        script = _SCRIPT.format(blocks=blocks, command=shlex.quote(command))
        number = next(self._numbers)
        state = self._commands[number] = _Command(output)
        running = RunningCommand(ended=state.ended.wait, disk=disk)
        process.child.is_working.set()
        self._send(executor.START, number, script.encode(errors="replace"))
        try:
            with disk.watching(process.child):
                yield running
        finally:
            if not state.ended.is_set():
                self._send(executor.KILL, number)
                await uninterrupted(self._until_dead(state, process.child))
            del self._commands[number]
            if not self._commands:
                process.child.is_working.clear()
            running.exit_code = state.exit_code
            running.kill_reason = state.kill_reason
            running.refused_hosts = tuple(process.refused_hosts)
            process.refused_hosts.clear()
            await disk.finish()

    async def _until_dead(self, command: _Command, sandbox: Started) -> None:
        try:
            async with asyncio.timeout(KILL_TIMEOUT):
                await command.ended.wait()
        except TimeoutError:
            sandbox.kill_reason = "a command could not be killed alone, so the whole sandbox was"
            self._task.cancel()
            await command.ended.wait()

    def _send(self, kind: int, number: int, payload: bytes = b"") -> None:
        if self._process and not self._is_ending:
            self._process.stdin.write(executor.HEADER.pack(kind, number, len(payload)) + payload)

    async def _live(self) -> None:
        argv = [self._launcher.sandbox.python, "-I", "-S", "-c", _RUN_FROM_INPUT]
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self._residence.in_use(changing=False))
            pipes = stack.enter_context(ExitStack())
            async with self._launcher.sandbox.starting:
                launched = await stack.enter_async_context(self._launcher.launch(argv, PIPED, self._rights))
                process = await streams.connect(launched.child, launched.refused_hosts, pipes)
                await self._greet(process)
            process.child.is_working.clear()
            self._process = process
            self._settled.set()
            try:
                with suppress(asyncio.IncompleteReadError):
                    while True:
                        self._hear(*await _next_frame(process.stdout))
            finally:
                self._is_ending = True
            await process.child.ended()

    async def _greet(self, process: streams.LocalProcess) -> None:
        process.stdin.write(_SOURCE)
        try:
            async with asyncio.timeout(START_TIMEOUT):
                try:
                    await _next_frame(process.stdout)
                except asyncio.IncompleteReadError:
                    said = (await process.stderr.read(2**16)).decode(errors="replace").strip()
                    cause = process.child.kill_reason or cuts.tail(said, MAX_ERROR_CHARS, self._launcher.mask)
                    raise WorkspaceError(cause or "it ended without a word") from None
        except TimeoutError:
            raise WorkspaceError(f"it did not answer in {START_TIMEOUT} s") from None

    def _hear(self, kind: int, number: int, payload: bytes) -> None:
        command = self._commands[number]
        if kind == executor.EXIT:
            command.exit_code = int(payload)
            command.ended.set()
            return
        command.output.add(payload)
        if command.output.is_full and not command.kill_reason:
            command.kill_reason = command.output.kill_reason
            self._send(executor.KILL, number)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._is_ending = True
        self._launcher.sandbox.shared_count -= 1
        if not task.cancelled() and (error := task.exception()):
            self._failure = str(error)
        reason = self._process.child.kill_reason if self._process else ""
        for command in self._commands.values():
            if not command.ended.is_set():
                command.kill_reason = reason or "its sandbox was ended"
                command.ended.set()
        self._settled.set()


async def _next_frame(stream: asyncio.StreamReader) -> tuple[int, int, bytes]:
    kind, number, length = executor.HEADER.unpack(await stream.readexactly(executor.HEADER.size))
    if length > executor.MAX_CHUNK:
        raise WorkspaceError("it sent something other than a command's output")
    return kind, number, await stream.readexactly(length)
