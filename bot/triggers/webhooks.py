"""Serves `POST /hooks/NAME`. A 2xx means that the event is stored, or that it needs nothing."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager

from aiohttp import web

from bot.chat.serving import serving
from bot.core.clock import Clock
from bot.core.errors import SteerbotError
from bot.triggers.hooks import Hook
from bot.triggers.signatures import is_authentic

log = logging.getLogger(__name__)
MAX_BODY_BYTES = 2**20
_BODY_SECONDS = 30
_WRONG_SECRET = "Wrong secret. Send it as a bearer token, or sign as GitHub, Gitea, GitLab or Standard Webhooks do."


@asynccontextmanager
async def listen(host: str, port: int, hook_named: Callable[[str], Hook | None], clock: Clock) -> AsyncIterator[int]:
    """Yields the port."""

    async def receive(request: web.Request) -> web.Response:
        hook = hook_named(request.match_info["name"])
        if hook is None:
            return _reply(404, "No webhook has that name in steerbot.toml.")
        try:
            body = await _body_of(request)
        except web.HTTPRequestEntityTooLarge:
            return _reply(413, f"The limit is {MAX_BODY_BYTES:,} bytes. Send less, or a link to the rest.")
        except (TimeoutError, web.RequestPayloadError, ConnectionError):
            return _reply(400, "The body did not arrive whole. Send it again.")
        headers = {name.lower(): value for name, value in request.headers.items()}
        if not is_authentic(hook.secret, headers, body, clock.now()):
            return _reply(401, _WRONG_SECRET, {"WWW-Authenticate": "Bearer"})
        if headers.get("x-github-event") == "ping":
            return _reply(200, "pong")
        try:
            return _reply(202, await hook.take(headers, body))
        except SteerbotError as error:
            return _reply(503, str(error), {"Retry-After": "30"})

    app = web.Application(client_max_size=MAX_BODY_BYTES)
    app.add_routes([web.post("/hooks/{name}", receive), web.post("/hooks/{name}/", receive)])

    def explain(error: Exception) -> str:
        return (
            f"Cannot take webhooks on port {port}: {error}. "
            "Set STEERBOT_WEBHOOK_PORT to a free port, and STEERBOT_WEBHOOK_HOST to an address of this machine."
        )

    async with serving(app, host, port, explain) as (address, given_port):
        log.info("Taking webhooks on %s, port %d, at /hooks/NAME.", address, given_port)
        yield given_port


async def _body_of(request: web.Request) -> bytes:
    if (request.content_length or 0) > MAX_BODY_BYTES:
        raise web.HTTPRequestEntityTooLarge(MAX_BODY_BYTES, request.content_length or 0)
    async with asyncio.timeout(_BODY_SECONDS):
        return await request.read()


def _reply(status: int, text: str, headers: Mapping[str, str] | None = None) -> web.Response:
    return web.Response(status=status, text=f"{text}\n", headers=headers)
