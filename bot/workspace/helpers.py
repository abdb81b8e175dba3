"""Runs a program of the bot's own on data that nobody vouches for. Where bubblewrap works, it sees little else."""

import asyncio
import os
import shutil
import signal
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from bot.concurrency import uninterrupted
from bot.workspace.toolchains import SYSTEM

_PROBE_SECONDS = 10
_FOR_LIBRARIES = (Path("/etc/ld.so.cache"), Path("/etc/fonts"))


@dataclass(frozen=True, slots=True)
class View:
    """What a helper can read, besides the system's programs. It can write nothing, and has no network."""

    shown: Sequence[Path] = ()
    hidden: Sequence[Path] = ()  # within those


@cache
def can_confine() -> bool:
    """It blocks, the first time."""
    with suppress(OSError, subprocess.SubprocessError):
        argv = [*_bubblewrap(View()), "/bin/sh", "-c", ":"]
        return subprocess.run(argv, capture_output=True, timeout=_PROBE_SECONDS).returncode == 0
    return False


async def run_helper(
    argv: Sequence[str], given: bytes, view: View, *, cwd: Path = Path("/"), env: Mapping[str, str] | None = None
) -> tuple[int, bytes]:
    """Its exit code and output. The caller bounds the time; once cancelled, this ends only when the helper is dead."""
    prefix = await asyncio.to_thread(lambda: _bubblewrap(view) if can_confine() else [])
    process = await asyncio.create_subprocess_exec(
        *prefix,
        *argv,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        cwd=cwd,
        env=dict(env or {}),
        start_new_session=True,
    )
    try:
        output, _ = await process.communicate(given)
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            await uninterrupted(process.communicate())
    return await process.wait(), output


def _bubblewrap(view: View) -> list[str]:
    argv = [shutil.which("bwrap") or "bwrap", "--unshare-all", "--die-with-parent", "--cap-drop", "ALL"]
    argv += ["--dev", "/dev"]
    for path in (*SYSTEM, *_FOR_LIBRARIES, *view.shown):
        argv += ["--ro-bind-try", str(path), str(path)]
    for path in filter(Path.exists, view.hidden):
        if not path.is_symlink():
            argv += ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", "/dev/null", str(path)]
    return [*argv, "--remount-ro", "/", "--remount-ro", "/dev", "--"]
