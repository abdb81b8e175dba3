"""Calls in both directions over one stream of bytes. What arrives is checked against annotations, never trusted."""

import asyncio
import itertools
import logging
import time
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import fields
from enum import IntEnum
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar, cast, get_type_hints

import msgpack
from pydantic import TypeAdapter, ValidationError

from bot.concurrency import uninterrupted
from bot.core.errors import SetupError, SteerbotError, StoreError
from bot.workspace.base import (
    BinaryFileError,
    FileTooLargeError,
    NoSandbox,
    NotAPatternError,
    SandboxLost,
    Unavailable,
    WorkspaceError,
)

T = TypeVar("T")
Handler: TypeAlias = Callable[..., Awaitable[object]]
log = logging.getLogger(__name__)

MAX_MESSAGE_BYTES = 80 * 2**20  # above the largest file that a tool reads or edits
MAX_OPEN_CALLS = 4_096
CANCEL_SILENCE_SECONDS = 3
_UNREADABLE = "sent something that the bot cannot read"
# Each comes before those that it derives from.
_ERRORS = (BinaryFileError, FileTooLargeError, NotAPatternError, NoSandbox, SetupError, Unavailable, WorkspaceError)


class _Kind(IntEnum):
    CALL = 0
    RESULT = 1
    ERROR = 2
    CANCEL = 3


def pack(value: object) -> bytes:
    return msgpack.packb(value, default=_fields, unicode_errors="surrogatepass") or b""


def unpack(kind: type[T], data: bytes) -> T:
    return _checked(kind, msgpack.unpackb(data, unicode_errors="surrogatepass"))


class Link:
    def __init__(self, send: Callable[[bytes], None], handlers: Mapping[str, Handler]) -> None:
        self.handlers = dict(handlers)
        self.heard_at = time.monotonic()
        self.closed = asyncio.Event()
        self._send = send
        self._why_closed = ""
        self._unpacker = msgpack.Unpacker(max_buffer_size=MAX_MESSAGE_BYTES, unicode_errors="surrogatepass")
        self._numbers = itertools.count(1)
        self._replies: dict[int, asyncio.Future[object]] = {}
        self._serving: dict[int, asyncio.Task[object]] = {}

    async def call(self, name: str, returns: type[T], *arguments: object) -> T:
        """Once cancelled, it ends when the other side's work has, or when that side has fallen silent."""
        number, reply = self._begin(name, arguments)
        try:
            await asyncio.wait([reply])
        except asyncio.CancelledError:
            self._write(_Kind.CANCEL, number)
            await uninterrupted(self._see_ended(reply))
            raise
        return _checked(returns, reply.result())

    async def ask(self, name: str, returns: type[T], *arguments: object) -> T:
        """As `call`, for work whose end nobody waits for once it is cancelled."""
        number, reply = self._begin(name, arguments)
        try:
            return _checked(returns, await reply)
        except asyncio.CancelledError:
            self._write(_Kind.CANCEL, number)
            raise

    def tell(self, name: str, *arguments: object) -> asyncio.Future[object]:
        """Its handler begins before that of any later call, and before any later result is heard.

        The reply need not be waited for, and the call cannot be cancelled.
        """
        return self._begin(name, arguments)[1]

    def feed(self, data: bytes) -> None:
        self.heard_at = time.monotonic()
        try:
            self._unpacker.feed(data)
            for kind, number, *rest in self._unpacker:
                self._hear(kind, number, rest)
        except (ValueError, TypeError, LookupError, msgpack.UnpackException):
            self.close(_UNREADABLE)

    def close(self, why: str) -> None:
        """`why` completes a sentence about the pod."""
        if self.closed.is_set():
            return
        self.closed.set()
        self._why_closed = why
        for reply in self._replies.values():
            if not reply.done():
                reply.set_exception(self._lost())
        for task in self._serving.values():
            task.cancel()

    async def until_quiet(self) -> None:
        """Once it is closed: until all that was being done for the other side has ended."""
        if self._serving:
            await asyncio.wait(self._serving.values())

    def _lost(self) -> SandboxLost:
        return SandboxLost(f"this thread's pod {self._why_closed}")

    def _begin(self, name: str, arguments: tuple[object, ...]) -> tuple[int, asyncio.Future[object]]:
        number = next(self._numbers)
        self._write(_Kind.CALL, number, name, arguments)
        reply = self._replies[number] = asyncio.get_running_loop().create_future()
        reply.add_done_callback(partial(self._forget, number))
        if self.closed.is_set():
            reply.set_exception(self._lost())
        return number, reply

    def _forget(self, number: int, reply: asyncio.Future[object]) -> None:
        del self._replies[number]
        if not reply.cancelled():
            reply.exception()  # nobody may be waiting for it

    async def _see_ended(self, reply: asyncio.Future[object]) -> None:
        while not (await asyncio.wait([reply], timeout=CANCEL_SILENCE_SECONDS))[0]:
            if time.monotonic() - self.heard_at >= CANCEL_SILENCE_SECONDS:
                self.close("stopped answering")

    def _write(self, *message: object) -> None:
        if self.closed.is_set():
            return
        data = pack(message)
        if len(data) > MAX_MESSAGE_BYTES:
            raise WorkspaceError(f"At most {MAX_MESSAGE_BYTES >> 20} MiB can pass to or from a pod at once.")
        self._send(data)

    def _hear(self, kind: int, number: int, rest: list[Any]) -> None:
        if self.closed.is_set():
            return
        if kind == _Kind.CALL:
            if len(self._serving) >= MAX_OPEN_CALLS or number in self._serving:
                raise ValueError(number)
            task = self._serving[number] = asyncio.create_task(self._serve(*rest))
            task.add_done_callback(partial(self._reply, number))
        elif kind == _Kind.CANCEL:
            if number in self._serving:
                self._serving[number].cancel()
        elif (reply := self._replies.get(number)) and not reply.done():
            if kind == _Kind.RESULT:
                reply.set_result(*rest)
            else:
                reply.set_exception(_rebuilt(*rest))

    async def _serve(self, name: str, arguments: list[object]) -> object:
        handler = self.handlers[name]
        kinds = _parameters(getattr(handler, "__func__", handler))
        return await handler(*(_checked(kind, value) for kind, value in zip(kinds, arguments, strict=True)))

    def _reply(self, number: int, task: asyncio.Task[object]) -> None:
        del self._serving[number]
        try:
            self._write(_Kind.RESULT, number, task.result())
        except (asyncio.CancelledError, Exception) as error:
            if isinstance(error, Exception) and not isinstance(error, SteerbotError | OSError):
                log.exception("A call between the bot and a pod failed.")
            self._write(_Kind.ERROR, number, *_described(error))


def _described(error: BaseException) -> tuple[int, str, int]:
    if isinstance(error, StoreError):
        error = Unavailable(str(error))
    kind = next((kind for kind in _ERRORS if isinstance(error, kind)), WorkspaceError)
    text = str(error) if isinstance(error, SteerbotError) else repr(error)
    return _ERRORS.index(kind), text, getattr(error, "size", 0)


def _rebuilt(kind: int, text: str, size: int) -> Exception:
    """Without its constructor, which would word the text again."""
    error = _ERRORS[kind].__new__(_ERRORS[kind], str(text))
    vars(error)["size"] = int(size)
    return error


def _fields(value: Any) -> dict[str, object]:
    return {field.name: getattr(value, field.name) for field in fields(value)}


def _checked(kind: type[T], value: object) -> T:
    if type(value) is kind or kind is object:  # which spares most calls the building of a reader
        return cast(T, value)
    try:
        return cast(T, _reader(cast(Any, kind)).validate_python(value))
    except ValidationError:
        raise WorkspaceError(f"This thread's pod {_UNREADABLE}.") from None


@cache
def _reader(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


@cache
def _parameters(function: Handler) -> list[Any]:
    return [kind for name, kind in get_type_hints(function).items() if name != "return"]
