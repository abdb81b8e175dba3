"""An HTTP server for as long as a block lasts."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from aiohttp import web

from bot.core.errors import SetupError


@asynccontextmanager
async def serving(
    app: web.Application, host: str, port: int, explain: Callable[[Exception], str]
) -> AsyncIterator[tuple[str, int]]:
    """Yields the address and port that it got. `explain` words the `SetupError` for one that it cannot have."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except (OSError, ValueError, OverflowError) as error:
            raise SetupError(explain(error)) from None
        yield runner.addresses[0][:2]
    finally:
        await runner.cleanup()
