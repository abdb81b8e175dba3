"""`steerbot move-data`: from a data folder into PostgreSQL."""

import sys
from pathlib import Path

from bot.config.settings import Settings
from bot.core.errors import SetupError
from bot.core.text import count
from bot.store.opening import database_url


async def move_data(settings: Settings, folder: Path | None) -> int:
    url = database_url(settings)
    if not url:
        raise SetupError("There is nowhere to move it. Set STEERBOT_DATABASE_URL to an empty PostgreSQL database.")
    from bot.store.postgres.moving import moving

    folder = folder or settings.data_dir
    async with moving(folder, url, settings.lease_seconds) as move:
        await move.copy(_show_progress)
    moved = ", ".join(count(move.moved[kind], kind) for kind in ("thread", "run", "record", "file"))
    print(f"Moved and checked {moved}.")
    for thread in dict.fromkeys(move.damaged):
        print(f"Left out: an image or held request of {thread}, which was already damaged.")
    print(f"{folder} is as it was. Start the bot with STEERBOT_DATABASE_URL set.")
    return 0


def _show_progress(done: int, threads: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done:,} of {count(threads, 'thread')}", end="\n" if done == threads else "", file=sys.stderr)
