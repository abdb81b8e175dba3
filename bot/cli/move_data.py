"""`steerbot move-data`: from a data folder into PostgreSQL."""

import asyncio
import sys
from importlib.util import find_spec
from pathlib import Path

from bot.cli import homes
from bot.config.settings import Settings
from bot.core.errors import MissingExtra, SetupError
from bot.core.text import count
from bot.store.opening import database_url

_KINDS = ("thread", "run", "record", "file", "workspace")


async def move_data(settings: Settings, folder: Path | None) -> int:
    url = database_url(settings)
    if not url:
        raise SetupError("There is nowhere to move it. Set STEERBOT_DATABASE_URL to an empty PostgreSQL database.")
    from bot.store.postgres.moving import moving

    folder = folder or settings.data_dir
    has_pods = settings.sandbox == "kubernetes"
    if has_pods and not find_spec("msgpack"):
        raise MissingExtra("Moving files for pods", "kubernetes")
    async with moving(folder, url, settings.lease_seconds) as move:
        await move.copy(_show_progress)
        await homes.claim_for_moved_folder(move.target, {thread.ref.platform for thread in await move.source.threads()})
        had_pods = bool(await move.source.shelf.scopes(""))  # then that had their files
        if has_pods and not had_pods:
            from bot.workspace.shelving.moving import move_workspaces

            move.moved["workspace"] = await move_workspaces(folder, move.target.shelf)
    moved = ", ".join(count(move.moved[kind], kind) for kind in _KINDS if move.moved[kind]) or "no threads"
    print(f"Moved and checked {moved}.")
    for thread in dict.fromkeys(move.damaged):
        print(f"Left out: an image or held request of {thread}, which was already damaged.")
    for thread in sorted(move.unreadable):
        print(f"Left out: the thread {thread}, whose records were already damaged.")
    if not has_pods:
        print("Threads' workspaces stay in the folder, so keep it as STEERBOT_DATA_DIR.")
    elif had_pods and (earlier := await asyncio.to_thread(list, folder.glob("workspaces/*"))):
        print(f"Left out: {count(len(earlier), 'workspace')} from before the bot used pods, in {earlier[0].parent}.")
    print(f"{folder} is as it was. Start the bot with STEERBOT_DATABASE_URL set.")
    return 0


def _show_progress(done: int, threads: int) -> None:
    if sys.stderr.isatty():
        print(f"\r{done:,} of {count(threads, 'thread')}", end="\n" if done == threads else "", file=sys.stderr)
