"""Running a caller's code, which never runs on the engine's loop unless that loop is the caller's own."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from typing import Any

from bot.tools.base import ToolError

_CANCELLATION_TIMEOUT = 10


def promise() -> Future[Any]:
    """A future that none of its waiters can cancel."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


@dataclass(frozen=True, slots=True)
class Caller:
    """Where the caller's functions run: async ones on its loop, each other one in a thread of its own."""

    loop: asyncio.AbstractEventLoop
    context: Context = field(default_factory=copy_context)

    async def call(self, function: Callable[[], Any]) -> Any:
        if inspect.iscoroutinefunction(function):
            value = function()
        else:
            value = await self._in_thread(function)
        if inspect.isawaitable(value):
            return await self._on_loop(value)
        return value

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        ended = promise()

        def work() -> None:
            try:
                ended.set_result(function())
            except BaseException as error:
                ended.set_exception(_as_ordinary_error(error))

        # A daemon, and in no pool: a call that was given up on must hold up neither other calls nor the exit.
        threading.Thread(target=self.context.copy().run, args=(work,), daemon=True).start()
        return await asyncio.wrap_future(ended)

    async def _on_loop(self, awaitable: Awaitable[Any]) -> Any:
        """Once cancelled, it ends only when the work has."""
        task: asyncio.Future[Any]
        ended = promise()

        def begin() -> None:
            nonlocal task
            task = asyncio.ensure_future(awaitable)
            task.add_done_callback(ended.set_result)

        def cancel() -> None:
            task.cancel()  # the loop keeps its callbacks in order, so `begin` has run

        self.loop.call_soon_threadsafe(begin, context=self.context.copy())
        waiting = asyncio.wrap_future(ended)
        try:
            finished = await asyncio.shield(waiting)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # the caller's loop has closed
                self.loop.call_soon_threadsafe(cancel)
            await asyncio.wait([waiting], timeout=_CANCELLATION_TIMEOUT)
            if not waiting.done():
                raise ToolError("It was cancelled but did not end, so it may still be running.") from None
            raise
        try:
            return finished.result()
        except asyncio.CancelledError as error:
            raise _as_ordinary_error(error) from None


def _as_ordinary_error(error: BaseException) -> Exception:
    """The caller's `sys.exit()` or cancellation must not be taken for the engine's own."""
    if isinstance(error, Exception) and not isinstance(error, StopIteration):  # no future can carry that one
        return error
    return RuntimeError(repr(error))
