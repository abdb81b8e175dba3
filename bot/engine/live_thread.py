"""A thread in memory, joined to its runner and its platform."""

from collections.abc import Sequence

from bot.core.events import Record
from bot.core.rules import access as access_rules
from bot.core.state import Thread
from bot.engine.expiry import Expiry
from bot.engine.runners import Runners
from bot.engine.thread_chat import ThreadChat
from bot.run import access
from bot.store.thread import Listener, StoredThread


class LiveThread:
    """After each of a thread's transactions, sets going whatever its new state calls for."""

    def __init__(
        self, stored: StoredThread, chat: ThreadChat, runners: Runners, expiry: Expiry, listeners: Sequence[Listener]
    ) -> None:
        self.stored = stored
        self._chat = chat
        self._runners = runners
        self._expiry = expiry
        self._listeners = listeners
        stored.listeners.append(self._hear)  # which also keeps this in the cache while anything uses `stored`

    def resume(self) -> None:
        self._expiry.expect(self.stored.state)
        self._runners.wake(self.stored, self._chat, recovering=True)
        self._chat.resume()

    def all_are_allowed(self) -> bool:
        """By what was stored with their messages."""
        people = access_rules.people_waiting(self.stored.state)
        return all(access_rules.is_allowed(person, self.stored.policy) for person in people)

    async def recheck_access(self) -> None:
        """A runner does this too, but a run that waits for a person has none."""
        await access.recheck(self.stored, self._chat)

    def _hear(self, thread: Thread, records: Sequence[Record]) -> None:
        self._expiry.expect(thread)
        self._runners.wake(self.stored, self._chat)
        self._chat.hear(records)
        for listener in self._listeners:
            listener(thread, records)
