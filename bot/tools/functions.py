"""Plain functions as tools."""

import asyncio
import inspect
import re
from collections.abc import Callable, Mapping
from functools import partial, wraps
from typing import Annotated, Any, TypeVar, cast

import docstring_parser
from pydantic import Field, PydanticUserError, create_model
from pydantic_core import to_json

from bot.core.effects import Effect
from bot.core.errors import SetupError
from bot.core.text import duration
from bot.tools.base import Arguments, Plan, Result, Scene, Tool, ToolError
from bot.tools.caller import Caller

F = TypeVar("F", bound=Callable[..., Any])
_MARK = "steerbot_irreversible"
# Parameters are aliases of fields with this prefix, since names such as `json` mean something to the model class.
_FIELD_PREFIX = "field_"


def irreversible(function: F) -> F:
    """Marks a tool so that each call waits for an approval."""

    def plain(*args: Any, **kwargs: Any) -> Any:
        return function(*args, **kwargs)

    async def awaited(*args: Any, **kwargs: Any) -> Any:
        return await function(*args, **kwargs)

    wrapper = awaited if inspect.iscoroutinefunction(function) else plain
    marked = wraps(function)(wrapper)
    setattr(marked, _MARK, True)
    return cast(F, marked)


class FunctionTool:
    """The schema comes from the signature, and the descriptions from a Google, NumPy or reST docstring."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.name: str = getattr(function, "__name__", "")
        if not callable(function) or not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]{0,63}", self.name):
            raise SetupError(f"{function!r} cannot be a tool. Use def, with a name of up to 64 ASCII characters.")
        self._function = function
        self._killable = inspect.iscoroutinefunction(function)
        self._effect = Effect.IRREVERSIBLE if hasattr(function, _MARK) else Effect.READ
        doc = docstring_parser.parse(inspect.getdoc(function) or "")
        self._description = (doc.description or self.name).strip()
        notes = {parameter.arg_name: parameter.description for parameter in doc.params}
        try:
            self._signature = inspect.signature(function, eval_str=True)
            self._arguments = create_model(self.name, __base__=Arguments, **_fields(self._signature, notes))
            self._parameters = self._arguments.parameters()
        except (NameError, ValueError, PydanticUserError) as error:
            cause = str(error).partition(". ")[0]
            raise SetupError(f"The tool {self.name} needs parameters of types that JSON can carry: {cause}.") from None

    def tool(self, caller: Caller) -> Tool:
        return Tool(self.name, self._description, self._parameters, plan=partial(self._plan, caller))

    def _plan(self, caller: Caller, raw: dict[str, Any], scene: Scene) -> Plan:
        bound = self._signature.bind_partial()
        for field_name, value in self._arguments.parse(raw):
            bound.arguments[field_name.removeprefix(_FIELD_PREFIX)] = value
        call = partial(self._function, *bound.args, **bound.kwargs)

        async def run() -> Result:
            return await self._run(caller, call, seconds=scene.workspace.command_timeout)

        first_argument = next(iter(raw.values()), "")
        # An unmarked function needs no approval, but it may change things, so its calls stay in order.
        return Plan(self._effect, str(first_argument), run, killable=self._killable, keeps_its_place=True)

    async def _run(self, caller: Caller, call: Callable[[], Any], *, seconds: float) -> Result:
        try:
            async with asyncio.timeout(seconds) as limit:
                value = await caller.call(call)
        except TimeoutError:
            if not limit.expired():  # the function's own
                raise
            fate = "was cancelled" if self._killable else "may still be running"
            raise ToolError(f"It gave no result in {duration(seconds)}, and {fate}.") from None
        if isinstance(value, str):
            return Result(value)
        return Result(to_json(value, serialize_unknown=True).decode())


def _fields(signature: inspect.Signature, notes: Mapping[str, str | None]) -> dict[str, Any]:
    """Each parameter's type and default, as `create_model` takes them."""
    fields = {}
    for name, parameter in signature.parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        kind = Any if parameter.annotation is parameter.empty else parameter.annotation
        default = ... if parameter.default is parameter.empty else parameter.default
        note = notes.get(name)
        # Even a description of None would replace one that the annotation gives.
        field = Field(alias=name, description=note) if note else Field(alias=name)
        fields[_FIELD_PREFIX + name] = (Annotated[kind, field], default)
    return fields
