"""Carries Slack's requests to Bolt and its answers back, over a socket or HTTP.

The SDK's socket client is not used: it retries a revoked token for ever, and does not report a lost connection.
"""

import asyncio
import json
import logging
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar

import aiohttp
from aiohttp import web
from slack_bolt.adapter.aiohttp import to_aiohttp_response, to_bolt_request
from slack_bolt.async_app import AsyncApp, AsyncBoltRequest

from adapters.slack.api import Api, Json, reaching_slack
from adapters.slack.hearing import Hearing
from adapters.slack.rivals import Rival
from bot.chat.adapter import Endpoint, Port, RateLimited, Unreachable
from bot.chat.serving import serving
from bot.core.errors import SetupError

log = logging.getLogger(__name__)
T = TypeVar("T")

HEARTBEAT_SECONDS = 10.0  # a socket that then misses its pong for half as long again is dead
_ROUTINE = ("warning", "refresh_requested")
_RETIREMENT_SECONDS = 30  # Slack closes a socket about 10 s after its warning
_SHORTEST_PAUSE = 0.05
_LONGEST_PAUSE = 30.0


async def keep_trying(attempt: Callable[[], Awaitable[T]]) -> T:
    """Try until Slack answers, pausing longer after each failure that follows quickly on the last."""
    pause = 0.0
    while True:
        began = time.monotonic()
        try:
            return await attempt()
        except (Unreachable, RateLimited) as error:
            lasted_a_while = time.monotonic() - began > _LONGEST_PAUSE
            doubled = max(2 * pause, _SHORTEST_PAUSE)
            pause = 0.0 if lasted_a_while else min(doubled, _LONGEST_PAUSE)
            wait = error.retry_after if isinstance(error, RateLimited) else pause
            log.warning("%s Trying again in %g s.", error, wait)
            await asyncio.sleep(wait)


class Sockets:
    """Slack replaces a socket every few hours, with warning. The next is opened first, so no event falls between."""

    def __init__(self, api: Api, app: AsyncApp, port: Port, hearing: Hearing, tasks: asyncio.TaskGroup) -> None:
        self._api = api
        self._app = app
        self._port = port
        self._hearing = hearing
        self._tasks = tasks
        self._greeted: set[aiohttp.ClientWebSocketResponse] = set()
        self._rival = Rival(port, api.me.user)
        self._is_first_greeting = True

    async def serve(self) -> None:
        """Raises when a socket ends without warning."""
        while True:
            url = await self._api.socket_url()
            session = self._api.require_session()
            timeout = aiohttp.ClientWSTimeout(ws_close=1)
            with reaching_slack():
                socket = await session.ws_connect(url, heartbeat=HEARTBEAT_SECONDS, timeout=timeout)
            was_warned: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
            self._tasks.create_task(self._keep(socket, was_warned))
            if not await was_warned:
                raise Unreachable("Slack's socket closed.")

    async def _keep(self, socket: aiohttp.ClientWebSocketResponse, was_warned: asyncio.Future[bool]) -> None:
        try:
            with suppress(aiohttp.ClientError, OSError):
                async with socket, asyncio.timeout(None) as retirement:
                    try:
                        await self._read(socket, was_warned, retirement)
                    finally:
                        self._lose(socket)
        finally:
            if not was_warned.done():
                was_warned.set_result(False)

    async def _read(
        self, socket: aiohttp.ClientWebSocketResponse, was_warned: asyncio.Future[bool], retirement: asyncio.Timeout
    ) -> None:
        async for frame in socket:
            if frame.type is not aiohttp.WSMsgType.TEXT:
                return
            envelope = frame.json()
            if "envelope_id" in envelope:
                self._rival.before(envelope)
                self._tasks.create_task(_answer(self._app, socket, envelope))
            elif envelope.get("type") == "hello":
                self._greet(socket, envelope.get("num_connections", 1))
            elif envelope.get("reason") == "link_disabled":
                raise SetupError("Socket Mode is off for this Slack app. Turn it on under Socket Mode.")
            elif envelope.get("reason") in _ROUTINE:
                if not was_warned.done():
                    was_warned.set_result(True)
                    retirement.reschedule(asyncio.get_running_loop().time() + _RETIREMENT_SECONDS)
            elif envelope.get("type") == "disconnect":
                return

    def _greet(self, socket: aiohttp.ClientWebSocketResponse, open_at_slack: int) -> None:
        self._greeted.add(socket)
        if open_at_slack > len(self._greeted):
            log.warning("Another socket is open with SLACK_APP_TOKEN, and will take some events.")
            if self._is_first_greeting:
                self._tasks.create_task(self._rival.outlast(lambda: self._greeted))
        self._is_first_greeting = False
        if len(self._greeted) == 1:
            self._hearing.connected()
            self._port.connected()

    def _lose(self, socket: aiohttp.ClientWebSocketResponse) -> None:
        if self._greeted == {socket}:
            self._port.disconnected()
        self._greeted.discard(socket)


async def _answer(app: AsyncApp, socket: aiohttp.ClientWebSocketResponse, envelope: Json) -> None:
    request = AsyncBoltRequest(mode="socket_mode", body=envelope.get("payload") or {})
    response = await app.async_dispatch(request)
    if response.status != 200:
        return
    acknowledgement = {"envelope_id": envelope["envelope_id"]}
    if response.body:
        acknowledgement["payload"] = json.loads(response.body)
    with suppress(aiohttp.ClientError, ConnectionError):  # Slack sends the event again, and repeats are harmless
        await socket.send_json(acknowledgement)


async def serve_http(endpoint: Endpoint, app: AsyncApp, port: Port) -> None:
    async def handle(request: web.Request) -> web.Response:
        try:
            parsed = await to_bolt_request(request)
        except (ValueError, AttributeError, TypeError, RecursionError):  # Bolt parses before it checks the signature
            return web.Response(status=400, text="This is not a request from Slack.")
        return await to_aiohttp_response(await app.async_dispatch(parsed))

    server = web.Application()
    server.router.add_post(endpoint.path, handle)
    async with serving(server, endpoint.host, endpoint.port, endpoint.explain):
        try:
            port.connected()
            await asyncio.Event().wait()  # until cancelled
        finally:
            port.disconnected()
