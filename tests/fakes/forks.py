"""The `steerbot` command as a real process that is spared its imports, which take three seconds.

It is forked from a server that has only imported. A test of what happens while those load starts `STEERBOT` instead.
"""

import asyncio
import atexit
import multiprocessing
import os
import signal
import sys
from asyncio.subprocess import DEVNULL, PIPE, STDOUT
from contextlib import ExitStack
from multiprocessing.reduction import DupFd

from bot.cli.main import main

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["tests.proof.forked", __name__])


async def fork_steerbot(*words, env, cwd, stdin=DEVNULL, stdout=PIPE, stderr=PIPE):
    """Takes and returns what `asyncio.create_subprocess_exec` does."""
    process = Forked()
    with ExitStack() as theirs:

        async def descriptor_for(name, choice):
            if choice == DEVNULL:
                return theirs.enter_context(open(os.devnull, "r+b")).fileno()  # noqa: PTH123
            if choice != PIPE:
                return choice.fileno()
            descriptor = await process.open_pipe(name)
            theirs.callback(os.close, descriptor)
            return descriptor

        streams = [await descriptor_for("stdin", stdin), await descriptor_for("stdout", stdout)]
        streams.append(streams[1] if stderr == STDOUT else await descriptor_for("stderr", stderr))
        process.start(words, env, cwd, _Descriptors(streams))
    return process


class Forked:
    """As much of `asyncio.subprocess.Process` as the tests use."""

    stdin = stdout = stderr = returncode = None

    def __init__(self):
        self._loop = asyncio.get_running_loop()
        self._ended = asyncio.Event()

    async def open_pipe(self, name):
        """Returns the process's end."""
        reading, writing = os.pipe()
        reader = asyncio.StreamReader()
        protocol = asyncio.StreamReaderProtocol(reader)
        if name == "stdin":
            transport, _ = await self._loop.connect_write_pipe(lambda: protocol, os.fdopen(writing, "wb"))
            self.stdin = asyncio.StreamWriter(transport, protocol, reader, self._loop)
            return reading
        await self._loop.connect_read_pipe(lambda: protocol, os.fdopen(reading, "rb"))
        setattr(self, name, reader)
        return writing

    def start(self, *arguments):
        self._fork = FORKS.Process(target=_run, args=arguments)
        self._fork.start()
        self.pid = self._fork.pid
        self._loop.add_reader(self._fork.sentinel, self._note_exit)

    def _note_exit(self):
        self._loop.remove_reader(self._fork.sentinel)
        self.returncode = self._fork.exitcode
        self._ended.set()

    def send_signal(self, number):
        if self.returncode is not None:
            raise ProcessLookupError
        os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)

    async def wait(self):
        await self._ended.wait()
        return self.returncode

    async def communicate(self, typed=None):
        if typed is not None:
            self.stdin.write(typed)
            self.stdin.close()
        output = await asyncio.gather(_read_all(self.stdout), _read_all(self.stderr))
        await self.wait()
        return tuple(output)


async def _read_all(stream):
    return await stream.read() if stream else None


class _Descriptors(list):
    def __reduce__(self):
        # They can be handed over only while a process is being started, which is when this is called.
        return list, ([DupFd(descriptor) for descriptor in self],)


def _run(words, env, cwd, streams):
    os.chdir(cwd)
    loaders_switches = {name: value for name, value in os.environ.items() if name.startswith("LITELLM_")}
    os.environ.clear()
    os.environ.update(loaders_switches | env)
    _become_standard_streams(streams)
    # The server ignores these if the tests run under nohup or in the background.
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        sys.exit(main(words))
    finally:
        atexit._run_exitfuncs()  # multiprocessing would skip them, and one writes the last of the log


def _become_standard_streams(streams):
    sys.stdin.close()  # multiprocessing has opened /dev/null, perhaps as descriptor 0
    for number, stream in enumerate(streams):
        descriptor = stream.detach()
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.stdin = os.fdopen(0, closefd=False)
    sys.stdout = os.fdopen(1, "w", closefd=False)
    sys.stderr = os.fdopen(2, "w", buffering=1, errors="backslashreplace", closefd=False)
