"""Applies `steerbot.toml` whenever it is saved. A file with a mistake changes nothing."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from bot.app.configuration import Configuration
from bot.concurrency import Tasks
from bot.config.file import Config, config_from
from bot.config.settings import read_text
from bot.core.errors import SetupError

log = logging.getLogger(__name__)
LOOK_SECONDS = 1.0
SETTLE_SECONDS = 0.3  # the first part of a file that is being written may be valid by itself


@asynccontextmanager
async def reloading(configuration: Configuration) -> AsyncIterator[None]:
    tasks = Tasks()
    if configuration.source is not None:
        tasks.spawn(_watch(configuration, configuration.source))
    try:
        yield
    finally:
        await tasks.close()


async def _watch(configuration: Configuration, source: str) -> None:
    """By its text and not its time, so that a swapped link or a mounted volume counts too."""
    path = configuration.settings.config.absolute()

    def look() -> tuple[str | None, str]:
        """The text, and why it cannot be read."""
        try:
            return read_text(path), ""
        except SetupError as error:
            return None, str(error)

    dealt_with: tuple[str | None, str] = (source, "")
    while True:
        await asyncio.sleep(LOOK_SECONDS)
        text, fault = seen = await asyncio.to_thread(look)
        if seen == dealt_with:
            continue
        await asyncio.sleep(SETTLE_SECONDS)
        if seen == await asyncio.to_thread(look):
            dealt_with = seen
            if fault := fault or await _apply(configuration, text):
                log.error("The last good settings stay in force. %s", fault)


async def _apply(configuration: Configuration, text: str | None) -> str:
    """Returns why it cannot."""
    path = configuration.settings.config
    if not (text and text.strip()):  # as a save leaves it on a full disk, and it would lift every restriction
        remedy = "Put it back or, to have no settings, leave a comment in it."
        return "" if configuration.file == Config() else f"{path} is gone or empty. {remedy}"
    try:
        file = await asyncio.to_thread(config_from, text, configuration.settings, configuration.env)
    except SetupError as error:
        return f"{error} (.env is read only at the start.)" if ".env" in str(error) else str(error)
    if file != configuration.file:
        configuration.change_to(file)
        log.info("Applied %s.", path)
    return ""
