"""A screen for pipes and files: it only appends, and writes no control sequences."""

import asyncio
import io
import os
import threading
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TextIO

from adapters.terminal.text import as_text, printable
from bot.core.drafts import Delta
from bot.core.posts import Post

MAX_LINE = 1_000_000


class PlainScreen:
    live = False  # whether `pin` can keep text above the input line right now

    def __init__(self, stdin: TextIO, stdout: TextIO) -> None:
        self._stdin = stdin
        self._stdout = stdout
        self._turn = asyncio.Lock()

    def write(self, text: str) -> None:
        encoding = self._stdout.encoding or "utf-8"
        self._stdout.write(text.encode(encoding, "backslashreplace").decode(encoding) + "\n")
        self._stdout.flush()

    def note(self, text: str) -> None:
        self.write(printable(text))

    def pin(self, text: str) -> None:
        """Replace what stays above the input line."""

    def stream(self, delta: Delta) -> None:
        """Show more of a reply that is being written. A pipe gets only the whole answer."""

    async def print(self, post: Post) -> None:
        async with self._turn:
            await asyncio.to_thread(self.write, as_text(post))  # a full pipe blocks

    async def read(self, enter: Callable[[str], Awaitable[None]], interrupt: Callable[[], None]) -> None:
        """Hand each line to `enter` as it arrives, until input ends."""
        loop = asyncio.get_running_loop()
        lines: asyncio.Queue[str | None] = asyncio.Queue()
        wanted = threading.Semaphore()
        # A daemon, because a read from an open pipe cannot be cancelled and must not delay the exit.
        threading.Thread(target=self._pump, args=(loop, lines, wanted), daemon=True).start()
        while (line := await lines.get()) is not None:
            await enter(line)
            wanted.release()

    def _pump(
        self, loop: asyncio.AbstractEventLoop, lines: asyncio.Queue[str | None], wanted: threading.Semaphore
    ) -> None:
        with suppress(RuntimeError):  # the loop has closed
            try:
                with self._own_stdin() as source:
                    while wanted.acquire() and (line := source.readline(MAX_LINE + 1)):
                        rest = line
                        while len(rest) > MAX_LINE and not rest.endswith("\n"):
                            rest = source.readline(MAX_LINE + 1)
                        loop.call_soon_threadsafe(lines.put_nowait, line)
            finally:
                loop.call_soon_threadsafe(lines.put_nowait, None)

    def _own_stdin(self) -> TextIO:
        # Python aborts at exit if a daemon thread is inside the buffer of sys.stdin.
        try:
            return os.fdopen(os.dup(self._stdin.fileno()), encoding="utf-8-sig", errors="replace")
        except io.UnsupportedOperation:
            return self._stdin
