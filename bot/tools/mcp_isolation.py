"""Keeps a local MCP server from the bot's own files. It keeps the network and the rest of the user's files."""

import asyncio
import shutil
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path

from bot.core.errors import SetupError
from bot.store.logins import Logins
from bot.workspace.inodes import held_inodes, inodes

WATCH_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class OwnFiles:
    data_dir: Path  # hidden; it also holds the logins to remote servers, unless `open_logins` gives a store
    hidden: tuple[Path, ...] = ()  # unless it is a folder: a virtual environment, or a sandbox's placeholder
    protected: tuple[Path, ...] = ()  # read-only, or a server could switch its isolation off
    open_logins: Callable[[], AbstractAsyncContextManager[Logins | None]] = nullcontext


class CannotIsolate(SetupError):
    pass


class Isolation:
    """Of one launch of a server. Making one blocks."""

    def __init__(self, files: OwnFiles) -> None:
        program = shutil.which("bwrap")
        if not program:
            raise CannotIsolate("bubblewrap is not installed")
        files.data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)  # only what exists can be covered
        self._files = files
        self._held = ExitStack()
        self._hidden = self._held.enter_context(held_inodes(self._to_hide()))
        self._protected = self._held.enter_context(held_inodes(self._to_protect()))
        self.prefix = self._bubblewrap(program)

    def close(self) -> None:
        self._held.close()

    def holds(self) -> bool:
        """A cover holds on to a file, not its name, so it comes off when an editor saves by renaming."""
        return self._hides() and inodes(self._to_protect()) == self._protected

    async def until_exposed(self, on_broken: Callable[[], None]) -> None:
        """Until a hidden file shows. `on_broken` is told while a protected one can be written."""
        while self._hides():
            if not self.holds():
                on_broken()
            await asyncio.sleep(WATCH_SECONDS)

    def _hides(self) -> bool:
        return inodes(self._to_hide()) == self._hidden

    def _to_hide(self) -> list[Path]:
        """Links are followed each time, since they may be pointed elsewhere."""
        files = [path for path in self._files.hidden if not path.is_dir()]
        return [path.resolve() for path in (*files, self._files.data_dir)]

    def _to_protect(self) -> list[Path]:
        return [path.resolve() for path in self._files.protected]

    def _bubblewrap(self, program: str) -> list[str]:
        # Processes of its own, since /proc shows another's environment and its view of the files.
        argv = [program, "--dev-bind", "/", "/", "--unshare-pid", "--proc", "/proc", "--cap-drop", "ALL"]
        for path in self._protected:
            argv += ["--ro-bind", str(path), str(path)]
        for path in self._hidden:
            argv += ["--tmpfs", str(path)] if path.is_dir() else ["--dev-bind", "/dev/null", str(path)]
        # Through a shell, so that whatever bubblewrap itself reports is about the isolation.
        return [*argv, "/bin/sh", "-c", 'exec "$@"', "mcp"]
