"""Starting a process without stalling the event loop, and knowing that it is dead."""

import asyncio
import os
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import IO, Any, NamedTuple

import psutil

from bot.concurrency import uninterrupted
from bot.core.masking import Mask
from bot.workspace.base import WorkspaceError
from bot.workspace.output import Output

Stream = int | IO[Any] | None


class Stdio(NamedTuple):
    stdin: Stream
    stdout: Stream
    stderr: Stream


CAPTURED = Stdio(subprocess.DEVNULL, subprocess.PIPE, subprocess.STDOUT)
PIPED = Stdio(subprocess.PIPE, subprocess.PIPE, subprocess.PIPE)
INHERITED = Stdio(None, None, None)
_INPUT_ONLY = Stdio(subprocess.PIPE, subprocess.DEVNULL, subprocess.DEVNULL)

DEATH_TIMEOUT = 30
MAX_CALL_OUTPUT_BYTES = 2**20

# Reads the child's id, then an empty line if the bot has killed the child itself. Otherwise its input closes, which
# the kernel sees to even after a `kill -9`. If that comes before the id, the bot died while starting the child. A
# cleaning misses a child that has not begun its program, which a loaded machine can put off, so there are several.
# A frozen bot closes nothing, so the same is done at the death of the warden, if there is one.
_WATCHER = """
after_the_warden clean
read -r pid || for pause in 1 2 4; do clean; sleep "$pause"; done
after_the_warden kill -9 "-$pid"
read -r orderly || kill -9 "-$pid"
clean
"""


class Started(ABC):
    """A process, on this machine or another."""

    stdin: IO[bytes] | None = None
    stdout: IO[bytes] | None = None
    stderr: IO[bytes] | None = None

    def __init__(self) -> None:
        self.kill_reason = ""  # set if it was killed for passing a limit or losing a guard
        self.is_working = asyncio.Event()  # cleared while it only waits for a command, and needs no watching
        self.is_working.set()

    @abstractmethod
    async def ended(self) -> None: ...

    @abstractmethod
    def send_kill(self) -> None:
        """Signals its process group, and does not wait."""

    @abstractmethod
    async def kill(self) -> int:
        """End its process group, and give its exit code as a shell would."""


class Child(Started):
    """A process that leads its own session. It is not reaped before `kill`, so its id cannot be reused until then."""

    def __init__(self, argv: Sequence[str], env: Mapping[str, str] | None, stdio: Stdio, **options: Any) -> None:
        super().__init__()
        stdin, stdout, stderr = stdio
        try:
            # With no `preexec_fn` this is a vfork, whose cost does not grow with the bot's memory.
            self.popen = subprocess.Popen(
                argv, env=env, stdin=stdin, stdout=stdout, stderr=stderr, start_new_session=True, **options
            )
        except (OSError, ValueError) as error:
            raise WorkspaceError(f"Cannot start {argv[0]}: {error}.") from None
        self.stdin = self.popen.stdin
        self.stdout = self.popen.stdout
        self.stderr = self.popen.stderr

    async def ended(self) -> None:
        if self.popen.returncode is None:
            await dead(self.popen.pid)

    def send_kill(self) -> None:
        if self.popen.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    async def kill(self) -> int:
        self.send_kill()
        async with asyncio.timeout(DEATH_TIMEOUT):
            await self.ended()
        code = self.popen.wait()
        return code if code >= 0 else 128 - code


async def collect(child: Started, output: Output) -> None:
    """Returns when the child ends. If it is cancelled, it kills the child and keeps what was written."""
    loop = asyncio.get_running_loop()
    pipe = child.stdout
    assert pipe
    os.set_blocking(pipe.fileno(), False)

    def read_chunk() -> bool:
        """Whether more may be waiting."""
        try:
            chunk = os.read(pipe.fileno(), 2**16)
        except BlockingIOError:
            return False
        output.add(chunk)
        if output.is_full:
            child.kill_reason = output.kill_reason
            child.send_kill()
        if output.is_full or not chunk:
            loop.remove_reader(pipe)
            return False
        return True

    with pipe:
        loop.add_reader(pipe, read_chunk)
        try:
            await child.ended()
        finally:
            child.send_kill()
            while read_chunk():
                pass
            loop.remove_reader(pipe)


async def dead(pid: int) -> None:
    """Waits until the process has ended, without reaping it."""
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


def group_members(leader: int) -> list[int]:
    members = []
    for pid in psutil.pids():
        with suppress(OSError):
            if os.getpgid(pid) == leader:
                members.append(pid)
    return members


async def readable(descriptor: int) -> None:
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


@asynccontextmanager
async def supervised(
    start: Callable[[], Child],
    *,
    cleanup: str = ":",
    needs_cleanup: Callable[[Child], bool] = lambda _: True,
    lifeline: str = "",
) -> AsyncIterator[Child]:
    """A child whose group is killed, and the shell script `cleanup` run, when the block ends or the bot dies.

    At the block's end, `needs_cleanup` can spare the script. `lifeline` is a shell command whose end counts as the
    bot's death.
    """
    after_the_warden = f'{{ {lifeline}; "$@"; }} &' if lifeline else ":;"
    script = f"clean() {{ {cleanup}; }}; after_the_warden() {{ {after_the_warden} }}{_WATCHER}"
    watcher = Child(["/bin/sh", "-c", script], env=None, stdio=_INPUT_ONLY, bufsize=0)
    to_watcher = watcher.stdin
    assert to_watcher
    child = None

    async def end() -> None:
        with to_watcher:
            if child:
                await child.kill()
            if child and needs_cleanup(child):
                with suppress(BrokenPipeError, TimeoutError):
                    to_watcher.write(b"\n")
                    async with asyncio.timeout(DEATH_TIMEOUT):
                        await watcher.ended()
            await watcher.kill()

    try:
        child = start()
        to_watcher.write(b"%d\n" % child.popen.pid)
        yield child
    finally:
        await uninterrupted(end())


async def call(
    *argv: str,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    timeout: float = 60,
    mask: Mask = str,
    watch: Callable[[Child], Coroutine[Any, Any, None]] | None = None,
) -> tuple[int, str]:
    """Run one of the host's own programs, for its exit code and output. `mask` is for output that has to be cut."""
    output = Output(MAX_CALL_OUTPUT_BYTES)
    note = ""
    async with supervised(lambda: Child(argv, env, CAPTURED, cwd=cwd)) as child:
        watching = asyncio.create_task(watch(child)) if watch else None
        try:
            async with asyncio.timeout(timeout):
                await collect(child, output)
        except TimeoutError:
            note = f"\n{argv[0]} did not finish in {timeout:g} s"
        finally:
            if watching:
                watching.cancel()
    if child.kill_reason:
        note = f"\n{argv[0]} was killed: {child.kill_reason}"
    code = await child.kill()
    text = await output.rest(mask)
    return code, (text + note).strip()
