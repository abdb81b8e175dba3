"""How runs in one channel work: the parts of the engine that a caller chooses."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, TypeAlias

from bot.core.effects import Rule
from bot.core.rules.runs import Ending
from bot.engine.system_prompt import CHAT_ROLE
from bot.models.base import Model
from bot.tools.base import Tool
from bot.workspace.base import WorkspaceSpec

if TYPE_CHECKING:
    from bot.engine.session import Session

# Both must be able to start again from the journal at any point: after a crash, a long wait, or a late steer.
Job: TypeAlias = Callable[["Session"], Awaitable[Ending]]  # what a run is for: a task, an undo, a loop's iteration
Driver: TypeAlias = Callable[["Session"], Awaitable[str]]  # works on the main context until it has an answer


@dataclass(frozen=True, slots=True)
class Profile:
    model: Model
    tools: Callable[[], Awaitable[Sequence[Tool]]]
    instructions: str = ""
    rules: Mapping[str, Rule] = field(default_factory=dict)
    workspace: WorkspaceSpec = field(default_factory=WorkspaceSpec)
    driver: Driver | None = None  # the built-in step loop, unless an external agent takes its place
    before_step: Callable[[], Awaitable[None]] | None = None  # fetches steers that wait outside the journal
    role: str = CHAT_ROLE  # opens the system prompt
