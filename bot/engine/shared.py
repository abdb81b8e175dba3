"""What all of an engine's platforms share."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import TypeAlias

from bot.core.clock import Clock
from bot.core.inputs import ThreadRef
from bot.core.masking import Mask
from bot.core.tenure import Tenure
from bot.run.lulls import Lulls
from bot.run.runner import Resolver
from bot.slots import Slots
from bot.store.journal import Journal
from bot.store.thread import Listener, StoredThread
from bot.workspace.base import Workspaces

DAY = 86_400
LoadThread: TypeAlias = Callable[[ThreadRef], Awaitable[StoredThread]]


@dataclass(frozen=True, slots=True)
class Shared:
    journal: Journal
    workspaces: Workspaces
    clock: Clock
    mask: Mask
    resolve: Resolver
    slots: Slots
    retention_seconds: float  # 0 keeps idle threads for good
    listeners: list[Listener] = field(default_factory=list)  # each hears every thread
    # Lasts from before a platform's first run until after its last, and kills their processes if the tenure ends.
    fence: Callable[[Tenure], AbstractAsyncContextManager[object]] = nullcontext
    lulls: Lulls = field(default_factory=Lulls)
    disk: str = ""  # that holds the threads' files, if other processes may have other disks


def notes_of(platform: str, channel: str) -> ThreadRef:
    """The journal that holds what a channel was told to remember."""
    return ThreadRef(platform, f"#{channel}", channel)
