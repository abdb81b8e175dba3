"""`--notify` while `steerbot serve` has the platform: that process runs the loop, and this one follows it."""

import asyncio
from collections.abc import Callable

from pydantic import TypeAdapter

from bot.app import handover
from bot.app.configuration import Configuration
from bot.app.handover import Request, Update
from bot.cli.interrupts import on_ctrl_c
from bot.cli.loop_alerts import Alerts
from bot.core.errors import SetupError, SteerbotError
from bot.core.posts import Post
from bot.core.spec import RunSpec


async def hand_over(
    configuration: Configuration,
    platform: str,
    channel: str,
    spec: RunSpec,
    alerts: Alerts,
    show: Callable[[Post], None],
) -> bool:
    """Until the loop has ended. False, at once, if no server is there to take it."""
    try:
        with handover.address(configuration.settings.data_dir, platform) as path:
            reader, writer = await asyncio.open_unix_connection(path, limit=handover.MAX_LINE_BYTES)
    except OSError:
        return False
    has_stopped = False

    def stop() -> bool:
        nonlocal has_stopped
        if has_stopped:
            return False
        writer.write(handover.STOP)
        has_stopped = True
        return True

    request = Request(channel, spec, handover.settings_in(configuration, channel, only_chosen=True))
    writer.write(TypeAdapter(Request).dump_json(request) + b"\n")
    try:
        with on_ctrl_c(stop):
            await _follow(reader, alerts, show)
    finally:
        writer.close()
        await alerts.finish()
    return True


async def _follow(reader: asyncio.StreamReader, alerts: Alerts, show: Callable[[Post], None]) -> None:
    updates = TypeAdapter(Update)
    while line := await _next_line(reader):
        update = updates.validate_json(line)
        if update.refusal:
            raise SetupError(update.refusal)
        if update.is_over:
            return
        if update.is_taken:
            print("`steerbot serve` runs the loop. Ctrl-C stops it; closing this terminal does not.", flush=True)
        if update.post:
            show(update.post.post)
        if event := update.end or update.prompt:
            alerts.note(event)
    raise SteerbotError("`steerbot serve` has gone. The loop resumes with it, or when you run `steerbot loop` here.")


async def _next_line(reader: asyncio.StreamReader) -> bytes:
    try:
        return await reader.readuntil()
    except (asyncio.IncompleteReadError, ConnectionError):
        return b""
