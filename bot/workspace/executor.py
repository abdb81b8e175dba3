"""The first process of a run's sandbox. It starts the run's commands, and kills all that each leaves behind.

It runs in the sandbox, on whatever Python is there (3.8 or newer), and talks to `session.py` in frames on its standard
streams. Each command's shell adopts that command's orphans. So a child of this process that is no such shell belongs
to a command that has ended.
"""

# Importing pathlib would take longer than the rest of its start.
# ruff: noqa: PTH123, PTH208

from __future__ import annotations

import ctypes
import os
import select
import struct

TYPE_CHECKING = False  # importing `typing` would slow its start too
if TYPE_CHECKING:
    import signal
    from collections.abc import Callable, Iterable, Sequence
else:
    import _signal as signal  # `signal` only adds enums to this, and takes a quarter of the start to do so

HEADER = struct.Struct("!BII")  # the kind of frame, the command's number, and the length of what follows
START, KILL, READY, OUTPUT, EXIT = range(5)
MAX_CHUNK = 2**16
CANNOT_START = 126
_NAME = b"sandbox"
_PR_SET_DUMPABLE = 4
_PR_SET_NAME = 15
_PR_SET_CHILD_SUBREAPER = 36
_libc = ctypes.CDLL(None)


class Shell:
    """It waits for a script, so that it can be started before its command is known."""

    def __init__(self) -> None:
        script, self._script = os.pipe()
        self.output, written = os.pipe()
        os.set_blocking(self.output, False)
        try:
            self.pid = os.fork()
            if not self.pid:
                become(lambda: os.execv("/bin/sh", ["sh", "-s"]), (script, written, written))
        except OSError:
            self.close()
            raise
        finally:
            os.close(script)
            os.close(written)

    def run(self, script: bytes) -> None:
        try:
            _write(self._script, script)
        except BrokenPipeError:  # it was killed just now, and its end is reported like any other
            return
        finally:
            os.close(self._script)

    def close(self) -> None:
        """Of one that never ran."""
        os.close(self._script)
        os.close(self.output)


def become(execute: Callable[[], object], streams: Sequence[int]) -> None:
    """In a new child, which leads a session and adopts its own orphans."""
    try:
        os.setsid()
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        for stream, source in enumerate(streams):
            os.dup2(source, stream)
        execute()
    finally:
        os._exit(CANNOT_START)


def _prctl(*arguments: int | bytes) -> None:
    _libc.prctl(*arguments, 0, 0, 0)


def has_ended(child: int) -> bool:
    return os.waitid(os.P_PID, child, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def take_charge() -> int:
    """Of every orphan. Returns a descriptor that is readable when a child has died."""
    _prctl(_PR_SET_DUMPABLE, 0)  # so no command can trace it, or open its streams
    _prctl(_PR_SET_NAME, _NAME)  # so `pkill python` spares it
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    deaths, on_death = os.pipe()
    os.set_blocking(on_death, False)
    signal.set_wakeup_fd(on_death, warn_on_full_buffer=False)
    for caught in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
        signal.signal(caught, lambda *_: None)
    return deaths


def finish(child: int, spared: Iterable[int]) -> int:
    """Kills and reaps it, and every other child that is not spared. Returns its exit code, as a shell would."""
    kill(child)
    status = os.waitpid(child, 0)[1]
    while strays := _children().difference(spared):
        for stray in strays:
            kill(stray)
        for stray in strays:
            os.waitpid(stray, 0)
    return 128 + os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


class Executor:
    def __init__(self) -> None:
        self._shells: dict[int, int] = {}  # a command's number, by its shell's process id
        self._pipes: dict[int, int] = {}  # a command's output, by its number
        self._spare: Shell | None = None

    def serve(self) -> None:
        deaths = take_charge()
        _send(READY, 0)
        self._make_spare()
        while True:
            ready = select.select([0, deaths, *self._pipes.values()], [], [])[0]
            for number, pipe in list(self._pipes.items()):
                if pipe in ready:
                    self._pass_on(number)
            if deaths in ready:
                os.read(deaths, MAX_CHUNK)
                self._finish_those_that_ended()
            if 0 in ready:
                self._obey()

    def _obey(self) -> None:
        kind, number, length = HEADER.unpack(_receive(HEADER.size))
        if kind == START:
            self._start(number, _receive(length))
            return
        for shell in [shell for shell, known in self._shells.items() if known == number]:
            kill(shell)

    def _start(self, number: int, script: bytes) -> None:
        if self._spare and has_ended(self._spare.pid):
            self._drop_spare()
        try:
            shell = self._spare or Shell()
        except OSError as error:
            _send(OUTPUT, number, f"Cannot start a shell: {error}. Kill a background process.".encode())
            _send(EXIT, number, b"%d" % CANNOT_START)
            return
        self._spare = None
        self._shells[shell.pid] = number
        self._pipes[number] = shell.output
        shell.run(script)

    def _make_spare(self) -> None:
        try:
            self._spare = Shell()
        except OSError:  # the next command says why
            return

    def _drop_spare(self) -> None:
        """It is a stray from now on."""
        if self._spare:
            self._spare.close()
            self._spare = None

    def _pass_on(self, number: int) -> bool:
        """Whether more may be waiting."""
        try:
            chunk = os.read(self._pipes[number], MAX_CHUNK)
        except BlockingIOError:
            return False
        if chunk:
            _send(OUTPUT, number, chunk)
        else:
            os.close(self._pipes.pop(number))
        return bool(chunk)

    def _finish_those_that_ended(self) -> None:
        for shell in [shell for shell in self._shells if has_ended(shell)]:
            self._drop_spare()  # the command may have stopped or traced it
            self._finish(shell)
            self._make_spare()

    def _finish(self, shell: int) -> None:
        number = self._shells.pop(shell)
        code = finish(shell, spared=self._shells.keys())
        while number in self._pipes and self._pass_on(number):
            pass
        if number in self._pipes:  # another command has it open
            os.close(self._pipes.pop(number))
        _send(EXIT, number, b"%d" % code)


def kill(child: int) -> None:
    """With the group that it leads, if any. It has not been reaped, so its id is no other process's."""
    os.kill(child, signal.SIGKILL)
    if os.getpgid(child) == child:
        os.killpg(child, signal.SIGKILL)


def _children() -> set[int]:
    found = set()
    for pid in filter(str.isdigit, os.listdir("/proc")):
        try:
            with open(f"/proc/{pid}/stat", "rb", buffering=0) as file:
                parent = file.read(4096).rpartition(b")")[2].split()[1]
        except (OSError, IndexError):  # it has just gone
            continue
        if int(parent) == os.getpid():
            found.add(int(pid))
    return found


def _receive(length: int) -> bytes:
    data = b""
    while len(data) < length:
        chunk = os.read(0, length - len(data))
        if not chunk:
            raise EOFError
        data += chunk
    return data


def _send(kind: int, number: int, payload: bytes = b"") -> None:
    _write(1, HEADER.pack(kind, number, len(payload)) + payload)


def _write(descriptor: int, data: bytes) -> None:
    while data:
        data = data[os.write(descriptor, data) :]


def _kill_everything() -> None:
    """A container outlives this process, so its end alone would kill nothing."""
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        return


def _is_in_a_sandbox() -> bool:
    """Only a sandbox hides a process's parent from it, or has one like this as its first process."""
    if os.getppid() == 1:
        with open("/proc/1/comm", "rb") as name:
            return name.read().strip() == _NAME
    return not os.getppid()


if __name__ == "__main__":
    if not _is_in_a_sandbox():
        raise SystemExit("This kills every process that it can see, so it runs only in a sandbox.")
    try:
        Executor().serve()
    except EOFError:
        _kill_everything()
        os._exit(0)
