"""What a run works with, once its spec and its channel's settings have been resolved."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field

from bot.config.secrets import Masker
from bot.core.effects import Rule
from bot.models.base import Model, Transcriber
from bot.run.system_prompt import CHAT_OPENING
from bot.services.base import Services
from bot.slots import Slots
from bot.tools.base import Tool
from bot.workspace.base import Workspace


@dataclass(frozen=True, slots=True)
class Profile:
    model: Model
    tools: Callable[[], Awaitable[Sequence[Tool]]]
    workspace: Workspace
    masker: Masker
    rules: Mapping[str, Rule] = field(default_factory=dict)
    latest_rules: Callable[[], Mapping[str, Rule]] | None = None  # the operator's, which may have changed since
    opening: str = CHAT_OPENING  # of the system prompt
    instructions: str = ""
    recall_channels: tuple[str, ...] = ()  # besides its own
    transcriber: Transcriber | None = None
    fetch_steers: Callable[[], Awaitable[None]] | None = None  # those that wait outside the journal
    services: Services | None = None
    room: Slots = field(default_factory=Slots)  # for its commands, on a machine that other runs share
