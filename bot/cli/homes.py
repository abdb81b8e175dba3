"""On a shared database, a terminal belongs to the data folder that first used it, which has its files.

Otherwise `steerbot chat` would resume the conversation that someone left on another machine.
"""

import asyncio
import secrets
from contextlib import suppress
from pathlib import Path

from bot.app.host import Host
from bot.core.errors import SetupError
from bot.store import folders

_SCOPE = "terminal homes"


async def used_elsewhere(host: Host) -> set[str]:
    """The names of other data folders' terminals."""
    if not host.configuration.settings.database_url:
        return set()
    home = await asyncio.to_thread(_id_of, host.configuration.settings.data_dir)
    return {platform for platform, its_home in (await host.journal.entries(_SCOPE)).items() if its_home != home}


async def claim(host: Host, platform: str) -> None:
    if host.configuration.settings.database_url:
        home = await asyncio.to_thread(_id_of, host.configuration.settings.data_dir)
        await host.journal.put_entries({(_SCOPE, platform): home})


def _id_of(data_dir: Path) -> str:
    path = data_dir / "locks" / "home"
    try:
        if not path.exists():
            with suppress(FileExistsError):
                folders.write_flushed(path, secrets.token_hex(16).encode(), replaces=False)
        return path.read_text()
    except OSError as error:
        raise SetupError(f"Cannot use {path}: {error.strerror}. Check the data folder's disk.") from None
