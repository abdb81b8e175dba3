"""Passes a webhook, or a platform's own request, to the process that leads that platform. Its reply is the reply."""

import json
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass
from typing import Literal, TypeAlias

import aiohttp
from aiohttp import web
from yarl import URL

from bot.chat.adapter import Endpoint
from bot.chat.serving import serving
from bot.core.errors import SteerbotError
from bot.store.journal import Journal

Door: TypeAlias = Literal["webhooks", "platform"]
FORWARDED = "x-steerbot-forwarded"
_TIMEOUT = aiohttp.ClientTimeout(total=10, sock_connect=2)
# The body is passed on as it was read, which is whole and unpacked.
_OF_ONE_HOP = {"host", "connection", "keep-alive", "content-length", "content-encoding", "transfer-encoding", "expect"}


@dataclass(frozen=True, slots=True)
class Answer:
    status: int
    content_type: str
    body: bytes


def address_of(doors: Mapping[Door, tuple[str, int]]) -> str:
    """As the lease holds it."""
    urls = {door: str(URL.build(scheme="http", host=host, port=port)) for door, (host, port) in doors.items()}
    return json.dumps(urls)


async def forward(
    journal: Journal, platform: str, door: Door, path: str, headers: Mapping[str, str], body: bytes
) -> Answer:
    """Raises `SteerbotError` if the sender should try again."""
    if FORWARDED in headers:
        raise SteerbotError(f"This process does not lead {platform}. If that lasts, check STEERBOT_ADVERTISE_HOST.")
    url = json.loads(await journal.leader_address(platform) or "{}").get(door)
    if not url:
        raise SteerbotError(f"No process takes this for {platform} now. If that lasts, see the bot's log.")
    passed = {name: value for name, value in headers.items() if name.lower() not in _OF_ONE_HOP} | {FORWARDED: "1"}
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, skip_auto_headers=["content-type"]) as session,
            session.post(URL(url).with_path(path), headers=passed, data=body, allow_redirects=False) as response,
        ):
            return Answer(response.status, response.content_type, await response.read())
    except (aiohttp.ClientError, OSError, ValueError) as error:
        raise SteerbotError(
            f"The process that leads {platform} cannot be reached ({type(error).__name__}). "
            "If that lasts, check STEERBOT_ADVERTISE_HOST."
        ) from None


@asynccontextmanager
async def relaying(journal: Journal, platform: str, endpoint: Endpoint) -> AsyncIterator[None]:
    """Listens in place of an adapter that stands by. The leader checks each signature."""

    async def relay(request: web.Request) -> web.Response:
        try:
            answer = await forward(journal, platform, "platform", endpoint.path, request.headers, await request.read())
        except SteerbotError as error:
            return web.Response(status=503, text=f"{error}\n")
        return web.Response(status=answer.status, content_type=answer.content_type, body=answer.body)

    app = web.Application()
    app.router.add_post(endpoint.path, relay)
    async with serving(app, endpoint.host, endpoint.port, endpoint.explain):
        yield
