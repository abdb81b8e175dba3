"""Speaks HTTP/1.1 with a command that believes that it has reached a service."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from http import HTTPStatus
from typing import TypeAlias

import h11

from bot.services.messages import MAX_BODY_BYTES, Headers, Origin, Refusal, Reply, Request, StreamedReply, header
from bot.services.upstream import HOP_HEADERS, NoReply

# The function that it is given returns when the client has gone.
Answer: TypeAlias = Callable[[Request, Callable[[], Awaitable[None]]], AbstractAsyncContextManager[StreamedReply]]
IDLE_SECONDS = 600
ABANDONED_SECONDS = 5  # a client may close its sending side and still read the reply
MAX_BYTES_AT_ONCE = 4 * MAX_BODY_BYTES
_CHUNK_BYTES = 2**16
_SET_ON_SENDING = ("host", "content-length", "accept-encoding", "expect")
_PHRASES = {status.value: status.phrase for status in HTTPStatus}


class Bodies:
    """How much of its requests' bodies one run has in the bot's memory."""

    def __init__(self) -> None:
        self._sizes: dict[object, int] = {}

    def grow(self, owner: object, size: int) -> None:
        _check_size(size)
        self._sizes[owner] = size
        if sum(self._sizes.values()) > MAX_BYTES_AT_ONCE:
            limit = f"{MAX_BYTES_AT_ONCE >> 20} MiB"
            raise Refusal(f"The requests that are under way may have {limit} together. Send this after them.", 429)

    def release(self, owner: object) -> None:
        self._sizes.pop(owner, None)


class Connection:
    def __init__(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, origin: Origin, bodies: Bodies
    ) -> None:
        self._bodies = bodies
        self._reader = reader
        self._writer = writer
        self._origin = origin
        self._http = h11.Connection(h11.SERVER)

    async def serve(self, answer: Answer, received: bytes) -> None:
        """`received` is the head of a plain request to a proxy. The next could be for any host, so none follows."""
        if received:
            self._http.receive_data(received)
        with suppress(OSError, NoReply, h11.LocalProtocolError):  # closing is all that can tell of a broken reply
            try:
                while await self._exchange(answer, is_last=bool(received)):
                    self._bodies.release(self)
                    self._http.start_next_cycle()
            finally:
                self._bodies.release(self)

    async def _exchange(self, answer: Answer, *, is_last: bool) -> bool:
        """Whether another may follow."""
        try:
            head = await self._next_event()
            if not isinstance(head, h11.Request):
                return False
            request = await self._read_request(head)
        except h11.RemoteProtocolError as error:
            refusal = Refusal(f"That is not a well-formed HTTP/1.1 request ({error}).", 400)
        except Refusal as error:
            refusal = error.with_traceback(None)  # which would keep the body
        else:
            async with self._while_wanted() as until_gone, answer(request, until_gone) as reply:
                await self._send(reply, has_body=request.method != "HEAD", is_last=is_last)
            return self._http.our_state is h11.DONE and self._http.their_state is h11.DONE
        self._bodies.release(self)
        await self._send(Reply.refusing(str(refusal), refusal.status).streamed(), has_body=True, is_last=True)
        await self._let_client_finish()
        return False

    async def _read_request(self, head: h11.Request) -> Request:
        headers = tuple((name.decode(), value.decode("latin-1")) for name, value in head.headers)
        target = self._checked_target(head.target.decode("latin-1"), header(headers, "host"))
        _check_size(int(header(headers, "content-length") or 0))
        if self._http.they_are_waiting_for_100_continue:
            self._write(h11.InformationalResponse(status_code=100, headers=[]))
        body = bytearray()
        while isinstance(part := await self._next_event(), h11.Data):
            body += part.data
            self._bodies.grow(self, len(body))
        return Request(head.method.decode(), self._origin, target, _end_to_end(headers), bytes(body))

    def _checked_target(self, target: str, host: str) -> str:
        """A server that has several names goes by the one in the request, and not by the one that was dialled."""
        try:
            named = [Origin.of(f"{self._origin.scheme}://{host}")] if host else []
            if not target.startswith("/"):
                named.append(Origin.of(target))
                target = Request.to("GET", target).target
        except ValueError:
            raise Refusal("That request names no valid host and path.", 400) from None
        if not all(self._origin.is_at(origin.host, origin.port) for origin in named):
            raise Refusal(f"This connection is to {self._origin.authority}, but the request names another host.", 421)
        return target

    async def _next_event(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            async with asyncio.timeout(IDLE_SECONDS):
                self._http.receive_data(await self._reader.read(_CHUNK_BYTES))
        return event

    @asynccontextmanager
    async def _while_wanted(self) -> AsyncIterator[Callable[[], Awaitable[None]]]:
        """Raises `TimeoutError` soon after the client has gone, or a silent service would keep its place for it."""
        gone = asyncio.Event()

        async def watch(scope: asyncio.Timeout) -> None:
            await self._until_gone()
            gone.set()
            scope.reschedule(asyncio.get_running_loop().time() + ABANDONED_SECONDS)

        async def until_gone() -> None:
            await gone.wait()

        async with asyncio.timeout(None) as scope:
            watching = asyncio.create_task(watch(scope))
            try:
                yield until_gone
            finally:
                watching.cancel()
                await asyncio.wait([watching])

    async def _until_gone(self) -> None:
        with suppress(OSError):
            while len(self._http.trailing_data[0]) < _CHUNK_BYTES and (early := await self._reader.read(_CHUNK_BYTES)):
                self._http.receive_data(early)

    async def _let_client_finish(self) -> None:
        """One that is still sending would get a reset in place of the reason."""
        with suppress(TimeoutError):
            async with asyncio.timeout(2):
                while await self._reader.read(_CHUNK_BYTES):
                    pass

    async def _send(self, reply: StreamedReply, *, has_body: bool, is_last: bool) -> None:
        headers = [*reply.headers, *([("connection", "close")] if is_last else [])]
        encoded = [(name.encode(), value.encode("latin-1")) for name, value in headers]
        self._write(h11.Response(status_code=reply.status, reason=_PHRASES.get(reply.status, ""), headers=encoded))
        async for chunk in reply.body:
            if has_body and chunk:
                self._write(h11.Data(chunk))
                await self._writer.drain()
        self._write(h11.EndOfMessage())
        await self._writer.drain()

    def _write(self, event: h11.Event) -> None:
        self._writer.write(self._http.send(event) or b"")


def _check_size(size: int) -> None:
    if size > MAX_BODY_BYTES:
        raise Refusal(f"A request's body may have {MAX_BODY_BYTES >> 20} MiB. Send it in smaller parts.", 413)


def _end_to_end(headers: Headers) -> Headers:
    """An upgrade stays, for the policy to refuse, unless it only offers HTTP/2."""
    wants_upgrade = header(headers, "upgrade") not in ("", "h2c")
    dropped = {*HOP_HEADERS, *_SET_ON_SENDING} - ({"upgrade"} if wants_upgrade else set())
    return tuple((name, value) for name, value in headers if name not in dropped and not name.startswith("proxy-"))
