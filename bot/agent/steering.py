"""What a steering backend is, and one that lives in memory. It loads nothing of the engine."""

import logging
import threading
import time
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable
from uuid import uuid4

from bot.core.priority import SteeringPriority

log = logging.getLogger(__name__)
MAX_MESSAGES = 50


@dataclass(frozen=True, slots=True)
class SteeringMessage:
    content: str
    priority: int = SteeringPriority.NORMAL
    metadata: dict[str, Any] | None = None  # the sender's own; the model never sees it


@runtime_checkable
class MessageSteeringProtocol(Protocol):
    """Its members may block, and are called from more than one thread."""

    @property
    def enabled(self) -> bool: ...

    def queue_message(self, message: str, priority: int = 5) -> str:
        """The message's id, or "" if it is refused."""

    def get_pending_messages(self) -> list[SteeringMessage]:
        """Consumes nothing."""

    def process_steering(self, context: dict[str, Any] | None = None) -> bool:
        """Moves a message to the list `context["steering_messages"]`, as a dict with `content` and `priority`."""

    def clear_messages(self) -> int: ...

    def has_pending_messages(self) -> bool: ...


@runtime_checkable
class AgentSteeringProtocol(Protocol):
    @property
    def message_steering_enabled(self) -> bool: ...

    def steer(self, message: str, priority: int = 5) -> str: ...

    def get_steering_status(self) -> dict[str, Any]: ...


class MessageSteering:
    """A backend for code that has no reference to the Agent. Messages leave in the order sent."""

    def __init__(self, max_messages: int = MAX_MESSAGES) -> None:
        self.max_messages = max_messages
        self.enabled = True
        self._messages: list[SteeringMessage] = []
        self._lock = threading.Lock()

    def enable(self) -> None:
        self.enabled = True

    def disable(self) -> None:
        self.enabled = False

    def queue_message(self, message: str, priority: int = 5) -> str:
        with self._lock:
            if self.enabled and len(self._messages) < self.max_messages:
                self._messages.append(SteeringMessage(message, priority))
                return new_id()
        return refuse(f"{self.max_messages} messages are waiting (max_messages)" if self.enabled else "it is disabled")

    def get_pending_messages(self) -> list[SteeringMessage]:
        return list(self._messages)

    def process_steering(self, context: dict[str, Any] | None = None) -> bool:
        with self._lock:
            if not (self.enabled and self._messages):
                return False
            message = self._messages.pop(0)
        if context is not None:
            note = {"content": message.content, "priority": level(message.priority).name, "timestamp": time.time()}
            context.setdefault("steering_messages", []).append(note)
        return True

    def clear_messages(self) -> int:
        with self._lock:
            cleared = len(self._messages)
            self._messages = []
        return cleared

    def has_pending_messages(self) -> bool:
        return bool(self._messages)


def level(priority: object) -> SteeringPriority:
    """The level at or below a number, or the one of that name. Anything else is NORMAL, so that no steer is lost."""
    try:
        number = float(str(priority))
    except ValueError:
        return SteeringPriority.__members__.get(str(priority).strip().upper(), SteeringPriority.NORMAL)
    return max((each for each in SteeringPriority if each <= number), default=SteeringPriority.LOW)


def new_id() -> str:
    return f"steer_{uuid4().hex}"


def refuse(why: str) -> str:
    log.warning("A steer was refused: %s.", why)
    return ""
