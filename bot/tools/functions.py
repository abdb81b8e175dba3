"""Plain functions as tools. The caller's code never runs on the engine's loop unless that loop is the caller's own."""

import asyncio
import inspect
import re
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field
from functools import partial, wraps
from typing import Annotated, Any, TypeVar, cast

import docstring_parser
from pydantic import Field, PydanticUserError, create_model
from pydantic_core import to_json

from bot.core.effects import Effect
from bot.core.errors import SetupError
from bot.core.text import duration
from bot.tools.base import Arguments, Plan, Result, Scene, Tool, ToolError

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "steerbot_irreversible"
_DYING_SECONDS = 10


def irreversible(function: F) -> F:
    """Marks a tool so that each call waits for an approval."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    marked = wraps(function)(awaited if inspect.iscoroutinefunction(function) else plain)
    setattr(marked, _MARK, True)
    return cast(F, marked)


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
        value = function() if inspect.iscoroutinefunction(function) else await self._in_thread(function)
        return await self._on_loop(value) if inspect.isawaitable(value) else value

    async def _in_thread(self, function: Callable[[], Any]) -> Any:
        def work() -> None:
            try:
                ended.set_result(function())
            except BaseException as error:
                ended.set_exception(_ordinary(error))

        ended = promise()
        # A daemon, and in no pool: a call that was given up on must hold up neither other calls nor the exit.
        threading.Thread(target=self.context.copy().run, args=(work,), daemon=True).start()
        return await asyncio.wrap_future(ended)

    async def _on_loop(self, awaitable: Awaitable[Any]) -> Any:
        """Once cancelled, it ends only when the work has."""

        def begin() -> None:
            tasks.append(asyncio.ensure_future(awaitable))
            tasks[0].add_done_callback(ended.set_result)

        tasks: list[asyncio.Future[Any]] = []
        ended = promise()
        self.loop.call_soon_threadsafe(begin, context=self.context.copy())
        waiting = asyncio.wrap_future(ended)
        try:
            await asyncio.shield(waiting)
        except asyncio.CancelledError:
            with suppress(RuntimeError):  # the caller's loop has closed
                self.loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if not (await asyncio.wait([waiting], timeout=_DYING_SECONDS))[0]:
                raise ToolError("It was cancelled but did not end, so it may still be running.") from None
            raise
        try:
            return tasks[0].result()
        except asyncio.CancelledError as error:
            raise _ordinary(error) from None


def _ordinary(error: BaseException) -> Exception:
    """The caller's `sys.exit()` or cancellation must not be taken for the engine's own."""
    return error if isinstance(error, Exception) and not isinstance(error, StopIteration) else RuntimeError(repr(error))


class FunctionTool:
    """The schema comes from the signature, and the descriptions from a Google, NumPy or reST docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name: str = getattr(function, "__name__", "")
        if not callable(function) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", self.name):
            raise SetupError(f"{function!r} cannot be a tool. Use def, with a name of up to 64 ASCII characters.")
        self._function, self._killable = function, inspect.iscoroutinefunction(function)
        self._effect = Effect.IRREVERSIBLE if hasattr(function, _MARK) else Effect.READ
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        self._description = (doc.description or self.name).strip()
        notes = {parameter.arg_name: parameter.description for parameter in doc.params}
        try:
            self._signature = inspect.signature(function, eval_str=True)
            # Under aliases, since names such as `json` and `description` mean something to the model class.
            fields: dict[str, Any] = {
                f"field_{name}": _field(each, notes.get(name))
                for name, each in self._signature.parameters.items()
                if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
            }
            self._arguments = create_model(self.name, __base__=Arguments, **fields)
            self._parameters = self._arguments.parameters()
        except (NameError, ValueError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0]
            raise SetupError(f"The tool {self.name} needs parameters of types that JSON can carry: {cause}.") from None

    def tool(self, caller: Caller) -> Tool:
        return Tool(self.name, self._description, self._parameters, partial(self._plan, caller))

    def _plan(self, caller: Caller, raw: dict[str, Any], scene: Scene) -> Plan:
        bound = self._signature.bind_partial()
        bound.arguments.update((name.removeprefix("field_"), value) for name, value in self._arguments.parse(raw))

        async def run() -> Result:
            seconds = scene.workspace.command_timeout
            try:
                async with asyncio.timeout(seconds) as limit:
                    value = await caller.call(partial(self._function, *bound.args, **bound.kwargs))
            except TimeoutError:
                if not limit.expired():
                    raise
                fate = "was cancelled" if self._killable else "may still be running"
                raise ToolError(f"It gave no result in {duration(seconds)}, and {fate}.") from None
            return Result(value if isinstance(value, str) else to_json(value, serialize_unknown=True).decode())

        return Plan(self._effect, str(next(iter(raw.values()), "")), run, killable=self._killable)


def _field(parameter: inspect.Parameter, note: str | None) -> tuple[Any, Any]:
    kind = Any if parameter.annotation is parameter.empty else parameter.annotation
    named = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return Annotated[kind, named], ... if parameter.default is parameter.empty else parameter.default
