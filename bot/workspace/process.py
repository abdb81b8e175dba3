"""Starting a process without stalling the event loop, and knowing that it is dead."""

import asyncio
import os
import signal
import subprocess
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any

import psutil

from bot.concurrency import uninterrupted
from bot.workspace.base import WorkspaceError

Stream = int | IO[Any] | None
Stdio = tuple[Stream, Stream, Stream]

CAPTURED: Stdio = (subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
PIPED: Stdio = (subprocess.PIPE, subprocess.PIPE, subprocess.PIPE)
DEATH_TIMEOUT = 30


class Child:
    """A process that leads its own session. It is not reaped before `kill`, so its id cannot be reused until then."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None, stdio: Stdio, **options: Any) -> None:
        stdin, stdout, stderr = stdio
        try:
            # With no `preexec_fn` this is a vfork, whose cost does not grow with the bot's memory.
            self.popen = subprocess.Popen(
                argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True, **options
            )
        except (OSError, ValueError) as error:
            raise WorkspaceError(f"Cannot start {argv[0]}: {error}.") from None
        self.breach = ""  # the limit for which it was killed

    async def ended(self) -> None:
        if self.popen.returncode is None:
            await dead(self.popen.pid)

    def signal(self) -> None:
        if self.popen.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    async def kill(self) -> int:
        """End its process group, and give its exit code as a shell would."""
        self.signal()
        async with asyncio.timeout(DEATH_TIMEOUT):
            await self.ended()
        code = self.popen.wait()
        return code if code >= 0 else 128 - code


async def dead(pid: int) -> None:
    try:
        descriptor = os.pidfd_open(pid)
    except (AttributeError, OSError):  # it is gone already, or this is not Linux
        with suppress(psutil.NoSuchProcess):
            while psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        return
    try:
        await readable(descriptor)
    finally:
        os.close(descriptor)


def group(leader: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == leader:
                members.append(pid)
    return members


async def readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


@asynccontextmanager
async def supervised(
    start: Callable[[], Child], cleanup: str, needed: Callable[[Child], bool] = lambda _: True
) -> AsyncIterator[Child]:
    """A child whose group is killed, and the shell script `cleanup` run, when the block ends or the bot dies."""
    # The watcher acts when its input closes, which the kernel sees to even after a `kill -9`.
    # With no id, the bot died while starting the child, which one look can miss as it forks.
    script = f"clean() {{ {cleanup or ':'}; }}; read -r pid || {{ clean; sleep 1; }}; "
    script += 'read -r orderly || kill -9 "-$pid"; clean'
    watcher = Child(
        ["/bin/sh", "-c", script], None, (subprocess.PIPE, subprocess.DEVNULL, subprocess.DEVNULL), bufsize=0
    )
    lifeline, child = watcher.popen.stdin, None
    assert lifeline

    async def end() -> None:
        with lifeline:
            if child:
                await child.kill()
            if child and needed(child):
                with suppress(BrokenPipeError, TimeoutError):
                    lifeline.write(b"\n")
                    async with asyncio.timeout(DEATH_TIMEOUT):
                        await watcher.ended()
            await watcher.kill()

    try:
        child = start()
        lifeline.write(b"%d\n" % child.popen.pid)
        yield child
    finally:
        await uninterrupted(end())


async def collect(child: Child, output: bytearray, limit: int) -> None:
    """Gather a child's output until it ends, and kill it if it writes more than `limit` bytes."""
    pipe, loop = child.popen.stdout, asyncio.get_running_loop()
    assert pipe
    os.set_blocking(pipe.fileno(), False)

    def take() -> bool:
        try:
            output.extend(chunk := os.read(pipe.fileno(), 2**16))
        except BlockingIOError:
            return False
        if len(output) > limit:
            del output[limit:]
            child.breach = f"it wrote more than {limit >> 20} MiB of output"
            child.signal()
        elif chunk:
            return True
        loop.remove_reader(pipe)
        return False

    with pipe:
        loop.add_reader(pipe, take)
        try:
            await child.ended()
        finally:
            child.signal()
            while take():
                pass
            loop.remove_reader(pipe)


async def call(*argv: str, env: Mapping[str, str] | None = None, timeout: float = 60) -> tuple[int, str]:
    """Run one of the host's own programs, for its exit code and output."""
    output = bytearray()
    async with supervised(lambda: Child(argv, env, CAPTURED), "") as child:
        try:
            async with asyncio.timeout(timeout):
                await collect(child, output, 2**20)
        except TimeoutError:
            output += f"\n{argv[0]} did not finish in {timeout:g} s".encode()
    return await child.kill(), output.decode(errors="replace").strip()
