"""Removes threads that have been idle for longer than the retention setting, with their files."""

import asyncio
import logging
import shutil
import time
from functools import partial
from typing import TYPE_CHECKING

from bot.core.errors import SteerbotError
from bot.core.inputs import ThreadRef
from bot.engine.engine import Engine

if TYPE_CHECKING:
    from bot.engine.link import Link

log = logging.getLogger(__name__)
_DAY = 86_400


async def sweep_daily(link: "Link") -> None:
    while days := link.engine.settings.retention_days:
        await sweep(link, time.time() - days * _DAY)
        await asyncio.sleep(_DAY)


async def sweep(link: "Link", idle_since: float) -> None:
    for ref in await link.engine.journal.threads(link.adapter.name, "idle", before=idle_since):
        try:
            thread = await link.thread(ref)
            await thread.erase_if_idle(partial(_erase_files, link.engine, ref), idle_since)
        except SteerbotError as error:
            log.warning("Cannot remove an old thread. %s", error, extra={"thread_key": ref.key})


async def _erase_files(engine: Engine, ref: ThreadRef) -> None:
    await engine.workspaces.remove(ref.key)
    await asyncio.to_thread(shutil.rmtree, engine.uploads(ref), ignore_errors=True)
