"""In a person's own folder, `git add -A` must leave out what their git would, and hidden files, which look empty."""

import asyncio
import os
from collections.abc import Sequence
from pathlib import Path

from bot.workspace.process import call


async def write_git_config(folder: Path, place: str, hidden: Sequence[Path]) -> str:
    """Fills `folder`, which a command sees at `place`, and returns the path of the configuration in it."""
    code, named = await call("git", "-C", "/", "config", "--path", "core.excludesFile")
    default = Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config") / "git/ignore"
    theirs = default if code else Path(named)

    def write() -> None:
        ours = os.fsencode("".join(f"\n/{path}" for path in hidden))
        files = {
            "ignore": (theirs.read_bytes() if theirs.is_file() else b"") + ours,
            "config": os.fsencode(f'[core]\nexcludesFile = "{place}/ignore"\n'),
        }
        folder.mkdir(exist_ok=True)
        for name, data in files.items():
            if not (folder / name).exists() or (folder / name).read_bytes() != data:  # a command may be reading it
                (folder / name).write_bytes(data)

    await asyncio.to_thread(write)
    return f"{place}/config"
