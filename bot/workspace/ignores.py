"""In a person's own folder, `git add -A` must leave out what their git would, and hidden files, which look empty."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from bot.workspace.process import call
from bot.workspace.sandbox import Mount


async def write_git_config(mount: Mount, hidden: Sequence[str]) -> str:
    """Fills the mount's folder, and returns the path at which a command finds the configuration in it."""
    their_ignore_file = await _global_ignore_file()

    def write() -> None:
        their_rules = their_ignore_file.read_bytes() if their_ignore_file.is_file() else b""
        our_rules = os.fsencode("".join(f"\n/{path}" for path in hidden))
        config = os.fsencode(f'[core]\nexcludesFile = "{mount.place}/ignore"\n')
        mount.source.mkdir(exist_ok=True)
        _write_if_changed(mount.source / "ignore", their_rules + our_rules)
        _write_if_changed(mount.source / "config", config)

    await asyncio.to_thread(write)
    return f"{mount.place}/config"


async def _global_ignore_file() -> Path:
    code, configured = await call("git", "-C", "/", "config", "--path", "core.excludesFile")
    if code == 0:
        return Path(configured)
    config_home = os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"
    return Path(config_home, "git/ignore")


def _write_if_changed(path: Path, data: bytes) -> None:
    """A running command may be reading the file."""
    if not path.exists() or path.read_bytes() != data:
        path.write_bytes(data)
