"""Reads answers before a terminal's adapter has the keyboard."""

import asyncio
import os
import sys
from contextlib import suppress


async def confirm(question: str) -> bool | None:
    """Enter is yes. None if input has ended."""
    print(f"{question} [Y/n] ", end="", flush=True)
    answer = await read_line()
    if not sys.stdin.isatty() or not answer:  # no Enter was echoed
        print()
    return answer.strip().lower() in (b"", b"y", b"yes") if answer else None


async def read_line() -> bytes:
    """A byte at a time, which leaves later lines for the next reader; and on the loop, so that Ctrl-C works."""
    loop = asyncio.get_running_loop()
    line = b""
    while not line.endswith(b"\n"):
        readable = asyncio.Event()
        with suppress(PermissionError):  # a file is always readable
            loop.add_reader(sys.stdin, readable.set)
            try:
                await readable.wait()
            finally:
                loop.remove_reader(sys.stdin)
        if not (byte := os.read(sys.stdin.fileno(), 1)):
            break
        line += byte
    return line
