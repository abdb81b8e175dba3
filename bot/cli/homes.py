"""On a shared database, a terminal belongs to the data folder that first used it, which has its files.

Otherwise `steerbot chat` would resume the conversation that someone left on another machine.
"""

import asyncio
from collections.abc import Iterable

from bot.app.host import Host
from bot.store import folders
from bot.store.journal import Journal

_SCOPE = "terminal homes"
_MOVED = "moved"  # the folder that was moved in, which has no identity yet, but is known by its SQLite file


async def used_elsewhere(host: Host) -> set[str]:
    """The names of other data folders' terminals."""
    if not host.is_shared:
        return set()
    was_moved = await asyncio.to_thread(folders.has_sqlite, host.configuration.settings.data_dir)
    ours = {host.disk, _MOVED} if was_moved else {host.disk}
    return {platform for platform, home in (await host.journal.entries(_SCOPE)).items() if home not in ours}


async def claim(host: Host, platform: str) -> None:
    if host.is_shared:
        await host.journal.put_entries({(_SCOPE, platform): host.disk})


async def claim_for_moved_folder(journal: Journal, platforms: Iterable[str]) -> None:
    await journal.put_entries({(_SCOPE, platform): _MOVED for platform in platforms})
