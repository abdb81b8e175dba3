"""An Agent's steers, from when any thread sends them until a model has read them. None is dropped unannounced."""

import logging
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from bot.agent.steering import MessageSteeringProtocol, SteeringMessage, level, new_id, refuse
from bot.core.events import Fate
from bot.core.policy import MAX_MESSAGE_CHARS
from bot.core.state import Thread

log = logging.getLogger(__name__)
BACKEND_SECONDS = 1.0  # how long a step waits for a backend


@dataclass(slots=True)
class _Unread:
    message: SteeringMessage
    state: Fate | Literal["waiting"] = "waiting"  # until the journal gives it a fate


class Mailbox:
    def __init__(self, backend: MessageSteeringProtocol | None, max_messages: int, check_interval: float) -> None:
        self.backend = backend
        self.check_interval = check_interval
        self._max_messages = max_messages
        self.wake: Callable[[], None] = lambda: None
        self._unread: dict[str, _Unread] = {}
        self._lock = threading.RLock()  # a signal handler may steer in the middle of another call
        self._draining = threading.Lock()
        self._failing = False

    def send(self, text: str, priority: int) -> str:
        if not text.strip() or len(text) > MAX_MESSAGE_CHARS:
            return refuse(f"it must have from 1 to {MAX_MESSAGE_CHARS:,} characters")
        if self.backend is not None:
            return self.backend.queue_message(text, priority) or refuse("the backend did not take it")
        with self._lock:
            if len(self._unread) < self._max_messages:
                return self._keep(SteeringMessage(text, priority))
        return refuse(f"{self._max_messages} messages are waiting (max_messages). take_parked() removes parked ones")

    def _keep(self, message: SteeringMessage) -> str:
        id = new_id()
        with self._lock:
            self._unread[id] = _Unread(message)
        self.wake()
        return id

    def in_state(self, state: Fate | Literal["waiting"]) -> dict[str, SteeringMessage]:
        with self._lock:
            return {id: each.message for id, each in self._unread.copy().items() if each.state == state}

    def follow(self, thread: Thread) -> None:
        """Takes each steer's state from the journal."""
        with self._lock:
            for id in [id for id in self._unread if id in thread.seen]:
                entry = thread.inbox.get(id)
                if entry and not entry.read_by:
                    self._unread[id].state = entry.fate
                elif self._unread[id].state != "parked":
                    del self._unread[id]

    def take_parked(self) -> list[SteeringMessage]:
        with self._lock:
            return [self._unread.pop(id).message for id in self.in_state("parked")]

    def status(self) -> dict[str, Any]:
        outside = 0 if self.backend is None else len(self.backend.get_pending_messages())
        with self._lock:
            pending = outside + len(self._unread)
            parked = list(self.in_state("parked").values())
        return {"pending_count": pending, "has_pending": pending > 0, "parked": parked}

    def drain(self, backend: MessageSteeringProtocol) -> None:
        """Blocks. What it takes is kept even if its caller has stopped waiting; what does not fit stays outside."""
        if not self._draining.acquire(timeout=BACKEND_SECONDS):
            return
        try:
            while len(self._unread) < self._max_messages and backend.enabled and backend.has_pending_messages():
                if not (taken := _take(backend)):
                    break
                for message in map(_as_message, taken):
                    if len(message.content) > MAX_MESSAGE_CHARS:
                        refuse(f"one from the backend has over {MAX_MESSAGE_CHARS:,} characters")
                    else:
                        self._keep(message)
            self._failing = False
        except Exception as error:
            if not self._failing:
                log.warning("The steering backend failed, and will be tried again: %r", error)
            self._failing = True
        finally:
            self._draining.release()


def _take(backend: MessageSteeringProtocol) -> list[Any]:
    """Never by reading and then clearing, which would lose a message sent in between."""
    before = list(backend.get_pending_messages())
    context: dict[str, Any] = {"steering_messages": []}
    if not backend.process_steering(context) or context["steering_messages"]:
        return list(context["steering_messages"])
    gone = before[::-1]  # it did not say what it consumed; of equal messages, the latest are the ones left
    for message in backend.get_pending_messages():
        if message in gone:
            gone.remove(message)
    if not gone:
        raise TypeError('process_steering must move a message to context["steering_messages"]')
    return gone[::-1]


def _as_message(item: object) -> SteeringMessage:
    if isinstance(item, Mapping):
        return SteeringMessage(str(item.get("content", item)), level(item.get("priority")), item.get("metadata"))
    content = getattr(item, "content", item)
    priority = getattr(item, "priority", None)
    return SteeringMessage(str(content), level(priority), getattr(item, "metadata", None))
