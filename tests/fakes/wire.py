"""A relay on loopback in front of a test's own database server, which fails as a network does."""

import asyncio
from contextlib import suppress

from yarl import URL


class Wire:
    """`async with Wire(url) as wire`, then connect to `wire.url`. Each fault waits for a request that holds `text`."""

    def __init__(self, url):
        self._target = URL(url)
        self._text = self._fault = None
        self._is_open = asyncio.Event()
        self._is_open.set()
        self._refuses = False
        self._relays = set()
        self.refused = 0  # connections
        self.struck = asyncio.Event()
        self.late = None  # lets a delayed request through

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._relay, "127.0.0.1", 0)
        self.url = str(self._target.with_port(self._server.sockets[0].getsockname()[1]))
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for relay in self._relays:
            relay.cancel()
        await asyncio.gather(*self._relays, return_exceptions=True)

    def lose_answer(self, text, *, stays_down=False):
        """The server carries the request out, and the connection breaks before its answer."""
        self._arm(text, "down" if stays_down else "lose")

    def delay(self, text):
        """The request is held until `late` is set, even if its client has given up."""
        self.late = asyncio.Event()
        self._arm(text, "delay")

    def go_silent(self):
        """Nothing passes, and nothing closes."""
        self._is_open.clear()

    def mend(self):
        self._refuses = False
        self._is_open.set()

    def _arm(self, text, fault):
        self._text, self._fault = text.encode(), fault
        self.struck.clear()

    async def _relay(self, from_client, to_client):
        self._relays.add(asyncio.current_task())
        to_server = None
        try:
            with suppress(OSError, asyncio.CancelledError):
                self.refused += self._refuses
                if not self._refuses:
                    from_server, to_server = await asyncio.open_connection(self._target.host, self._target.port)
                    await self._carry(from_client, to_client, from_server, to_server)
        finally:
            for writer in filter(None, (to_client, to_server)):
                writer.close()

    async def _carry(self, from_client, to_client, from_server, to_server):
        fault = None

        async def requests():
            nonlocal fault
            while data := await from_client.read(2**20):
                await self._is_open.wait()
                if self._text and self._text in data:
                    fault, self._text = self._fault, None
                    if fault == "delay":
                        self.struck.set()
                        await self.late.wait()
                to_server.write(data)

        async def answers():
            while data := await from_server.read(2**20):
                await self._is_open.wait()
                if fault in ("lose", "down"):
                    self._refuses = fault == "down"
                    self.struck.set()
                    return
                to_client.write(data)

        both = [asyncio.create_task(requests()), asyncio.create_task(answers())]
        try:
            await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            if fault == "delay":
                await self.late.wait()
                await asyncio.wait(both[:1])
        finally:
            for task in both:
                task.cancel()
            await asyncio.gather(*both, return_exceptions=True)
