"""A strict model provider on loopback. A valid request stays open until the test answers it."""

import asyncio
import inspect
import json
import re
import time
from dataclasses import replace

from aiohttp import web

from tests.fakes.model_wires import Fault, Rebound, Used, check_pairing, need
from tests.fakes.providers import ALL_WIRES
from tests.fakes.stages.base import Watched

_END = object()
_DROP = object()


class ModelRequest:
    """`think`, `write` and `add_call` stream a piece and leave the reply open; the others end it.

    Answering after the client has hung up does nothing.
    """

    def __init__(self, server, body, model, at, is_streamed):
        self._server, self._wire = server, server.wire
        self.body, self.model, self.at, self.closed_at = body, model, at, None
        self.system, self.messages, self.tools = self._wire.read(body, model)
        check_pairing(self.messages)
        self.input = self._wire.bill(body) if self._wire.cache else Used(100, 0)
        self.writer = self._wire.Writer(self._wire, self)
        self.output = asyncio.Queue()  # a whole response, or a stream's bytes and how it ends
        self._is_streamed = is_streamed
        self._has_begun = False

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

    def stream(self, piece):
        """Sends the bytes that `piece()` gives, after the stream's opening."""
        opening = b"" if self._has_begun else self.writer.begin()
        self._has_begun = True
        data = opening + piece()
        if self._is_streamed:
            self.output.put_nowait(data)

    def think(self, text):
        self.stream(lambda: self.writer.think(text))

    def write(self, text):
        self.stream(lambda: self.writer.text(text))

    def add_call(self, name, given):
        self.stream(lambda: self.writer.call(name, given if isinstance(given, str) else json.dumps(given)))

    def keep_alive(self):
        self.stream(lambda: self._wire.keep_alive)

    def say(self, text, **options):
        self.calls(text=text, **options)

    def call(self, name, /, **arguments):
        self.calls((name, arguments))

    def calls(self, *calls, text="", input_tokens=None, output_tokens=10, cut_off=False, cost=None, reports=True):
        if input_tokens is not None:
            self.input = replace(self.input, input=input_tokens)
        if text:
            self.write(text)
        for name, given in calls:
            self.add_call(name, given)
        self._finish(replace(self.input, output=output_tokens, cost=cost) if reports else None, "cut" * cut_off)

    def refuse(self):
        self._finish(self.input, "refused")

    def _finish(self, used, ending):
        if self._is_streamed:
            self.stream(lambda: self.writer.finish(used, ending))
            self.end()
        else:
            self.send(self.writer.whole(used, ending))

    def fail(self, status, message="", retry_after=None):
        """With that status or, once the reply has begun, inside its stream."""
        message = message or "Something went wrong."
        if self._has_begun:
            self.stream(lambda: self.writer.fail(status, message))
            self.end()
        else:
            headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
            self.send(self._wire.error(status, message), status=status, headers=headers)

    def too_long(self):
        self.fail(400, self._wire.too_long)

    def send(self, body, **options):
        """Answer with any JSON."""
        self.output.put_nowait(web.json_response(body, **options))

    def end(self):
        """Closes the response in good order, wherever the reply has got to."""
        self.output.put_nowait(_END)

    def drop(self):
        self.output.put_nowait(_DROP)

    async def closed(self):
        await self._server.until(lambda: self.closed_at)


class FakeModel(Watched):
    key = "sk-fake-model-key-0123456789"

    def __init__(self, wire="openai"):
        super().__init__()
        self.wire = ALL_WIRES[wire]()
        self.requests = []  # the valid ones
        self.faults = []  # must stay empty
        self.rebound = 0  # requests turned away for something in their history
        self.keys = set()  # every key that was presented
        self.pages = {}  # what its other paths answer, such as /v1/models: JSON, or a status
        self.auto = None
        self._taken = 0

    async def start(self):
        self._runner = web.ServerRunner(
            web.Server(self._handle, handler_cancellation=True, access_log=None), shutdown_timeout=0.01
        )
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.origin = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        self.url = self.origin + self.wire.base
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
        raw, at = await http.content.read(), time.perf_counter()
        if http.path == "/token":  # where Google's library trades a service account's signature for a key
            return web.json_response({"access_token": self.key, "expires_in": 3_600})
        if self.key and (key := self._key_in(http.headers)) != self.key:
            return self._error(401, f"Incorrect API key provided: {key}")
        if http.path in self.pages:
            page = self.pages[http.path]
            return self._error(page, "Not now") if isinstance(page, int) else web.json_response(page)
        if http.method == "GET" or http.path.endswith("/api/show"):
            return self._error(404, "Not found")
        try:
            need(route := re.fullmatch(self.wire.path, http.path), f"no such path: {http.path}")
            body = json.loads(raw.decode())
            model = route.groupdict().get("model") or body["model"]
            request = ModelRequest(self, body, model, at, self.wire.is_streamed(body, http.path))
            request.headers = http.headers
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

    def _key_in(self, headers):
        own = next((headers[name] for name in ("x-api-key", "x-goog-api-key", "api-key") if name in headers), None)
        key = own or headers.get("Authorization", "").removeprefix("Bearer ")
        self.keys.add(key)
        return key

    async def _hold(self, request, http):
        answering = None
        try:
            if self.auto:
                self._taken = len(self.requests)
                if inspect.isawaitable(begun := self.auto(request)):
                    answering = asyncio.ensure_future(begun)
            return await self._respond(request.output, http)
        except (asyncio.CancelledError, ConnectionError):
            request.closed_at = time.perf_counter()
            self.changed()
            if answering:
                answering.cancel()
            raise asyncio.CancelledError from None

    async def _respond(self, output, http):
        """What is ready together goes in one write."""
        stream = web.StreamResponse(headers={"Content-Type": self.wire.content_type})
        while True:
            ready = [await output.get()]
            while isinstance(ready[-1], bytes) and not output.empty():
                ready.append(output.get_nowait())
            if isinstance(ready[-1], web.Response):
                return ready[-1]
            data = b"".join(piece for piece in ready if isinstance(piece, bytes))
            if isinstance(ready[0], bytes) or ready[-1] is _END:
                await stream.prepare(http)
            if ready[-1] is _END:
                await stream.write_eof(data)
                return stream
            if data:
                await stream.write(data)
            if ready[-1] is _DROP:
                http.transport.close()
                return stream

    def _error(self, status, message):
        return web.json_response(self.wire.error(status, message), status=status)
