"""Keeps a local MCP server from the bot's own files. It keeps the network and the rest of the user's files."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from bot.core.errors import SetupError

WATCH_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class OwnFiles:
    data_dir: Path  # hidden; it also holds the logins to remote servers
    hidden: tuple[Path, ...] = ()
    protected: tuple[Path, ...] = ()  # read-only, or a server could switch its isolation off


class CannotIsolate(SetupError):
    pass


class Isolation:
    """Of one launch of a server. Making one blocks."""

    def __init__(self, files: OwnFiles) -> None:
        files.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # only what exists can be covered
        self._hidden = [path.resolve() for path in (*files.hidden, files.data_dir)]
        self._protected = [path.resolve() for path in files.protected]
        self._inodes = self._present_inodes()
        self.prefix = self._bubblewrap()

    def holds(self) -> bool:
        """A cover holds on to a file, not its name, so it comes off when an editor saves by renaming."""
        return self._present_inodes() == self._inodes

    async def until_exposed(self, on_broken: Callable[[], None]) -> None:
        """Until a hidden file shows. `on_broken` is told while a protected one can be written."""
        while all(self._present_inodes().get(path) == self._inodes.get(path) for path in self._hidden):
            if not self.holds():
                on_broken()
            await asyncio.sleep(WATCH_SECONDS)

    def _present_inodes(self) -> dict[Path, int]:
        inodes = {}
        for path in (*self._protected, *self._hidden):
            with suppress(OSError):
                inodes[path] = path.stat().st_ino
        return inodes

    def _bubblewrap(self) -> list[str]:
        program = shutil.which("bwrap")
        if not program:
            raise CannotIsolate("bubblewrap is not installed")
        # Processes of its own, since /proc shows another's environment and its view of the files.
        argv = [program, "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
        for path in self._inodes:
            if path not in self._hidden:
                argv += ["--ro-bind", str(path), str(path)]
            elif path.is_dir():
                argv += ["--tmpfs", str(path)]
            else:
                argv += ["--dev-bind", "/dev/null", str(path)]
        # Through a shell, so that whatever bubblewrap itself reports is about the isolation.
        return [*argv, "/bin/sh", "-c", 'exec "$@"', "mcp"]
