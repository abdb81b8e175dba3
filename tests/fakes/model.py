"""A strict model provider on loopback. A valid request stays open until the test answers it."""

import asyncio
import inspect
import json
import re
import time

from aiohttp import web

from tests.fakes.model_wires import WIRES, Fault, Rebound, check_pairing, need
from tests.fakes.stages.base import Watched


class ModelRequest:
    """Answering after the client has hung up does nothing."""

    def __init__(self, server, body, model, at):
        self._server, self._wire = server, server.wire
        self.body, self.model, self.at, self.closed_at = body, model, at, None
        self.system, self.messages, self.tools = self._wire.read(body, model)
        check_pairing(self.messages)
        self.response = asyncio.get_running_loop().create_future()

    @property
    def text(self):
        return "\n".join(message["text"] for message in self.messages)

    @property
    def last(self):
        return self.messages[-1]["text"]

    @property
    def results(self):
        return [message["text"] for message in self.messages if message["role"] == "tool"]

    @property
    def images(self):
        return sum(message.get("images", 0) for message in self.messages)

    def say(self, text, **options):
        self.calls(text=text, **options)

    def call(self, name, /, **arguments):
        self.calls((name, arguments))

    def calls(self, *calls, text="", input_tokens=100, output_tokens=10, cut_off=False):
        calls = [(name, given if isinstance(given, str) else json.dumps(given)) for name, given in calls]
        answer = self._wire.answer(self, text, calls, (input_tokens, output_tokens), "cut" if cut_off else "")
        if not self.body.get("stream"):
            self.send(answer)
        elif not self.response.done():
            self.response.set_result(web.Response(text=self._wire.streamed(answer), content_type="text/event-stream"))

    def refuse(self):
        self.send(self._wire.answer(self, "", [], (100, 0), "refused"))

    def fail(self, status, message="", retry_after=None):
        headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
        self.send(self._wire.error(status, message or "Something went wrong."), status=status, headers=headers)

    def too_long(self):
        self.fail(400, self._wire.too_long)

    def send(self, body, **options):
        """Answer with any JSON."""
        if not self.response.done():
            self.response.set_result(web.json_response(body, **options))

    def drop(self):
        if not self.response.done():
            self.response.set_result(None)

    async def closed(self):
        await self._server.until(lambda: self.closed_at)


class FakeModel(Watched):
    key = "sk-fake-model-key-0123456789"

    def __init__(self, wire="openai"):
        super().__init__()
        self.wire = WIRES[wire]()
        self.requests = []  # the valid ones
        self.faults = []  # must stay empty
        self.rebound = 0  # requests turned away because their thinking was signed for another conversation
        self.keys = set()  # every key that was presented
        self.listed = None  # the names that /models returns; None for a server without that route
        self.streams = False  # external agents ask for a stream, which only the "openai" wire gives; the bot must not
        self.auto = None
        self._taken = 0

    async def start(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}{self.wire.base}"
        self.env = {"STEERBOT_MODEL": self.wire.model, "STEERBOT_API_BASE": self.url, "STEERBOT_API_KEY": self.key}

    async def close(self):
        for request in self.requests:
            request.drop()
        await self._runner.cleanup()

    async def next(self, timeout=30):
        await self.until(lambda: self.faults or len(self.requests) > self._taken, timeout)
        assert not self.faults
        self._taken += 1
        return self.requests[self._taken - 1]

    async def _handle(self, http):
        raw, at, headers = await http.content.read(), time.perf_counter(), http.headers
        key = headers.get("x-api-key") or headers.get("x-goog-api-key") or headers.get("Authorization", "")[7:]
        self.keys.add(key)
        if key != self.key:
            return self._error(401, f"Incorrect API key provided: {key}")
        if http.method == "GET":
            if self.listed is None or not http.path.endswith("/models"):
                return self._error(404, "Not found")
            return web.json_response({"object": "list", "data": [{"id": name} for name in self.listed]})
        try:
            need(route := re.fullmatch(self.wire.path, http.path), f"no such path: {http.path}")
            body = json.loads(raw)
            need(self.streams or not body.get("stream"), "this server does not stream")
            request = ModelRequest(self, body, route.groupdict().get("model") or body["model"], at)
        except Rebound as error:
            self.rebound += 1
            return self._error(400, str(error))
        except (Fault, ValueError, KeyError) as error:
            self.faults.append(repr(error))
            self.changed()
            return self._error(400, str(error))
        self.requests.append(request)
        self.changed()
        return await self._hold(request, http)

    async def _hold(self, request, http):
        try:
            if self.auto:
                self._taken = len(self.requests)
                if inspect.isawaitable(answering := self.auto(request)):
                    await answering
            response = await request.response
        except asyncio.CancelledError:
            request.closed_at = time.perf_counter()
            self.changed()
            raise
        if response is None:
            http.transport.abort()
            return web.Response()
        return response

    def _error(self, status, message):
        return web.json_response(self.wire.error(status, message), status=status)
