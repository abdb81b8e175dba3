"""Slack's end of Socket Mode. An event that is not acknowledged is sent again, on a timer and to the next socket."""

import asyncio
import itertools
import json
from contextlib import suppress
from dataclasses import dataclass

from aiohttp import WSMsgType, web

RETRY_AFTER = (3, 60, 300)


@dataclass
class Delivery:
    kind: str
    payload: dict
    settled: asyncio.Future  # the acknowledgement's payload; None if there is none, or the socket went first
    attempts: int = 0
    timer: asyncio.TimerHandle | None = None


class Sockets:
    def __init__(self, speed, changed):
        self.speed, self.changed = speed, changed
        self.current = None
        self.connections = 0
        self.rivals = 0  # sockets of other processes, as the greeting counts them
        self.unacked = {}
        self.answers_pings = True
        self.open_for_business = asyncio.Event()
        self.open_for_business.set()
        self._ids = itertools.count(1)
        self._transport = None
        self._retiring = {}  # sockets that were warned, and their transports
        self._retries = set()

    async def serve(self, request):
        socket = web.WebSocketResponse(autoping=False, compress=False, timeout=0.1)
        await self.open_for_business.wait()
        if request.transport is None:  # the bot died while it waited
            return web.Response(status=503)
        await socket.prepare(request)
        if self.current not in self._retiring:
            self.cut()
        self.current, self._transport = socket, request.transport
        self.connections += 1
        try:
            await socket.send_json({"type": "hello", "num_connections": 1 + len(self._retiring) + self.rivals})
            for envelope in [] if self._retiring else list(self.unacked):
                await self._send(envelope)
            self.changed()
            async for frame in socket:
                if frame.type is WSMsgType.PING and self.answers_pings:
                    await socket.pong(frame.data)
                elif frame.type is WSMsgType.TEXT:
                    ack = json.loads(frame.data)
                    if delivery := self.unacked.pop(ack["envelope_id"], None):
                        self._settle(delivery, ack.get("payload"))
                        self.changed()
        except ConnectionError:
            pass  # the bot was killed
        finally:
            if self.current is socket:
                self.cut()
        return socket

    async def warn(self):
        """Slack announces a refresh about ten seconds ahead, and uses the old socket until there is a new one."""
        self._retiring[self.current] = self._transport
        await self.current.send_json({"type": "disconnect", "reason": "warning"})

    async def retire(self):
        for socket, transport in list(self._retiring.items()):
            with suppress(ConnectionError):
                await socket.send_json({"type": "disconnect", "reason": "refresh_requested"})
            transport.close()
        self._retiring.clear()

    def cut(self):
        if self.current is not None:
            self.current = None
            self._transport.abort()
            for delivery in self.unacked.values():
                self._settle(delivery, None)
            # Slack never repeats a click or a command.
            self.unacked = {key: each for key, each in self.unacked.items() if each.kind == "events_api"}
            self.changed()

    async def deliver(self, kind, payload, wait=True):
        if self.current is None:
            return None
        envelope = f"envelope-{next(self._ids)}"
        delivery = self.unacked[envelope] = Delivery(kind, payload, asyncio.get_running_loop().create_future())
        await self._send(envelope)
        async with asyncio.timeout(30):  # on Python 3.11, `wait_for` can swallow a cancellation
            return await delivery.settled if wait else None

    async def _send(self, envelope):
        delivery = self.unacked.get(envelope)
        if delivery is None or self.current is None:
            return
        frame = {"envelope_id": envelope, "type": delivery.kind, "payload": delivery.payload}
        attempt, delivery.attempts = delivery.attempts, delivery.attempts + 1
        if delivery.kind == "events_api" and attempt < len(RETRY_AFTER):
            delivery.timer = asyncio.get_running_loop().call_later(
                RETRY_AFTER[attempt] / self.speed, self._retry, envelope
            )
        with suppress(ConnectionError):
            await self.current.send_json(frame | {"retry_attempt": attempt})

    def _retry(self, envelope):
        task = asyncio.create_task(self._send(envelope))
        self._retries.add(task)
        task.add_done_callback(self._retries.discard)

    @staticmethod
    def _settle(delivery, payload):
        if delivery.timer:
            delivery.timer.cancel()
        if not delivery.settled.done():
            delivery.settled.set_result(payload)
