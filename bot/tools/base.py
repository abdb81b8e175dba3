"""What a tool is. It plans a call first, so that the gate knows the effect before anything happens."""

from collections.abc import Awaitable, Callable, Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Protocol, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from bot.core.checklist import Step
from bot.core.effects import Effect
from bot.core.errors import SteerbotError
from bot.core.masking import Mask
from bot.services.base import Client
from bot.tools.background import Background
from bot.workspace.base import Workspace
from bot.workspace.output import Output


class ToolError(SteerbotError):
    """The call failed, and the message tells the model why. Any `SteerbotError` from a tool is treated alike."""


class Team(Protocol):
    """The people that a run works for."""

    async def show_plan(self, steps: Sequence[Step]) -> None: ...

    async def recall(self, words: str) -> str: ...

    async def propose_note(self, note: str) -> None: ...


@dataclass(frozen=True, slots=True)
class Scene:
    """What a tool may know about the thread that calls it."""

    workspace: Workspace
    urls: Collection[str] = ()  # exactly as people or searches gave them
    grants: Collection[str] = ()  # see `Plan.grant`
    mask: Mask = str  # hides known secrets; call it before cutting text, or part of one would show
    background: Background | None = None  # the run's
    services: Client | None = None
    team: Team | None = None

    hosts: Collection[str] | None = None  # the channel's allowed hosts, if it has its own


@dataclass(frozen=True, slots=True)
class Result:
    text: str  # the engine masks secrets, and saves to the workspace what is too long for the model
    failed: bool = False
    urls: tuple[str, ...] = ()  # join `Scene.urls`
    send: str = ""  # a workspace file to post in the thread
    notice: str = ""  # something that the people in the thread should hear too
    last_line: str = ""  # of a failure, for the card
    images: tuple[str, ...] = ()  # data URLs, from `bot.models.images.image_url`
    guidance: tuple[str, ...] = ()  # the project's notes; each is added to the text unless the model has it already


@dataclass(frozen=True, slots=True)
class Plan:
    effect: Effect
    subject: str  # the key argument, for the card
    run: Callable[[], Awaitable[Result]]  # bounds its own time; once cancelled, ends only when its work is dead
    warning: str = ""  # what an approver should know
    grant: str = ""  # a host that an approver may allow for the rest of the thread
    killable: bool = True  # False if the work may go on after it is cancelled
    runs_alone: bool = False  # it runs the workspace's code with more rights, so no other process may change that
    is_command: bool = False  # so it waits until the machine has room
    output: Output | None = None  # what it has written so far, for the model if it is killed
    keeps_its_place: bool = False  # a read whose order matters, so that it does not run beside its neighbours


@dataclass(frozen=True, slots=True)
class Tool:
    name: str
    description: str
    parameters: dict[str, Any]  # JSON Schema
    plan: Callable[[dict[str, Any], Scene], Plan]  # does no I/O; raises `ToolError` for bad arguments


@dataclass(frozen=True, slots=True)
class McpTool(Tool):
    is_outdated: Callable[[], bool]  # its server has announced other tools since


class Arguments(BaseModel):
    """A tool's arguments. The subclass's docstring is the description that the model reads."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @classmethod
    @lru_cache(64)
    def parameters(cls) -> dict[str, Any]:
        """Every run shares the result, so it must not be changed."""
        schema = cls.model_json_schema()
        for part in (schema, *schema["properties"].values()):
            part.pop("title", None)
        schema.pop("description", None)
        return schema

    @classmethod
    def description(cls) -> str:
        return " ".join((cls.__doc__ or "").split())

    @classmethod
    def parse(cls, arguments: dict[str, Any]) -> Self:
        try:
            return cls.model_validate(arguments)
        except ValidationError as error:
            raise ToolError(f"Wrong arguments ({_faults(error)}). Correct them and call again.") from None


A = TypeVar("A", bound=Arguments)


def tool(name: str, arguments: type[A]) -> Callable[[Callable[[A, Scene], Plan]], Tool]:
    """Make a tool of a function that plans a call from checked arguments."""

    def define(plan: Callable[[A, Scene], Plan]) -> Tool:
        return Tool(
            name=name,
            description=arguments.description(),
            parameters=arguments.parameters(),
            plan=lambda raw, scene: plan(arguments.parse(raw), scene),
        )

    return define


def _faults(error: ValidationError) -> str:
    faults = []
    for fault in error.errors():
        argument = ".".join(map(str, fault["loc"]))
        faults.append(f"{argument}: {fault['msg']}")
    return "; ".join(faults)
