"""On a shared database, a terminal belongs to the data folder that first used it, which has its files.

Otherwise `steerbot chat` would resume the conversation that someone left on another machine.
"""

from bot.app.host import Host

_SCOPE = "terminal homes"


async def used_elsewhere(host: Host) -> set[str]:
    """The names of other data folders' terminals."""
    homes = await host.journal.entries(_SCOPE) if host.is_shared else {}
    return {platform for platform, disk in homes.items() if disk != host.disk}


async def claim(host: Host, platform: str) -> None:
    if host.is_shared:
        await host.journal.put_entries({(_SCOPE, platform): host.disk})
