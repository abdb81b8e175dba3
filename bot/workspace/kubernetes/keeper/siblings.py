"""A sandbox that is another container of the keeper's pod. Its first process, `usher.py`, starts what it is handed."""

import asyncio
import json
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import IO

from bot.concurrency import uninterrupted
from bot.config.settings import Settings
from bot.workspace import executor
from bot.workspace.base import KILLED, WorkspaceError
from bot.workspace.kubernetes.keeper import usher
from bot.workspace.process import Started, Stdio, readable
from bot.workspace.sandbox import Execution, Sandbox


class Usher:
    """The way into one container. The first to connect is its first process, since nothing else runs there yet."""

    def __init__(self, folder: Path) -> None:
        (folder / "bot/workspace").mkdir(parents=True)
        (folder / "bot/workspace/executor.py").write_bytes(Path(executor.__file__).read_bytes())
        (folder / "usher.py").write_bytes(Path(usher.__file__).read_bytes())
        self._door = socket.create_server(str(folder / "draft"), family=socket.AF_UNIX)
        self._door.setblocking(False)
        (folder / "draft").rename(folder / usher.DOOR)  # only now that it listens
        self._connection: socket.socket | None = None
        self.has_come = asyncio.Event()
        self.has_gone = False

    async def attend(self) -> None:
        """Until its container has ended."""
        with self._door:
            self._connection, _ = await asyncio.get_running_loop().sock_accept(self._door)
        self.has_come.set()
        await readable(self._connection.fileno())
        self.has_gone = True

    def hand(self, descriptors: list[int]) -> None:
        if not self._connection:
            raise WorkspaceError("The pod's container for this command has not started.")
        try:
            socket.send_fds(self._connection, [b"."], descriptors)
        except OSError:
            raise WorkspaceError("The pod's container for this command has ended. Run it again.") from None


class Sibling(Sandbox):
    name = "kubernetes"
    can_share = True

    def __init__(self, settings: Settings, way_in: Usher) -> None:
        super().__init__(settings)
        self._usher = way_in

    @asynccontextmanager
    async def start(self, execution: Execution, stdio: Stdio) -> AsyncIterator[Started]:
        """The container's mounts are those that the pod was made with."""
        request = [self.with_limits(execution, self.process_limit()), execution.cwd, dict(execution.env)]
        process = _Ushered(self._usher, json.dumps(request), stdio, self.settings.sandbox_memory_mb)
        try:
            yield process
        finally:
            await uninterrupted(process.kill())


class _Ushered(Started):
    def __init__(self, way_in: Usher, request: str, stdio: Stdio, memory_mb: int) -> None:
        self._memory_mb = memory_mb
        self._usher = way_in
        self._control, far_control = socket.socketpair()
        with ExitStack() as theirs:
            theirs.enter_context(far_control)
            written = theirs.enter_context(open(os.memfd_create("request"), "wb"))  # noqa: PTH123
            written.write(request.encode())
            written.flush()
            stdin, far_stdin = _pipe(stdio.stdin, theirs, is_input=True)
            stdout, far_stdout = _pipe(stdio.stdout, theirs)
            stderr, far_stderr = (
                (None, far_stdout) if stdio.stderr == subprocess.STDOUT else _pipe(stdio.stderr, theirs)
            )
            way_in.hand([written.fileno(), far_control.fileno(), far_stdin, far_stdout, far_stderr])
        super().__init__()
        self.stdin, self.stdout, self.stderr = stdin, stdout, stderr
        self._exit_code = asyncio.create_task(self._hear_end())

    async def _hear_end(self) -> int:
        with self._control:
            await readable(self._control.fileno())
            with suppress(OSError):
                if code := self._control.recv(1):
                    return code[0]
        self._usher.has_gone = True
        self.kill_reason = (
            f"its container ended, as one does that uses more than {self._memory_mb} MB of memory "
            "(STEERBOT_SANDBOX_MEMORY_MB)"
        )
        return KILLED

    async def ended(self) -> None:
        await asyncio.shield(self._exit_code)

    def send_kill(self) -> None:
        with suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)

    async def kill(self) -> int:
        self.send_kill()
        return await asyncio.shield(self._exit_code)


def _pipe(wanted: object, theirs: ExitStack, *, is_input: bool = False) -> tuple[IO[bytes] | None, int]:
    """The keeper's end, if it has one, and the process's."""
    if wanted != subprocess.PIPE:
        nothing = os.open(os.devnull, os.O_RDWR)
        theirs.callback(os.close, nothing)
        return None, nothing
    reading, writing = os.pipe()
    own, far = (writing, reading) if is_input else (reading, writing)
    theirs.callback(os.close, far)
    return os.fdopen(own, "wb" if is_input else "rb", buffering=0), far
