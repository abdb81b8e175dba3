"""One atomic change to a thread: the events that a rule emits are stored together or not at all."""

import hashlib
from dataclasses import dataclass, field

from bot.core.events import Event, PostQueued, Record, RunStarted
from bot.core.fold import apply
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.core.state import Run, Thread


@dataclass(slots=True)
class Tx:
    thread: Thread
    policy: Policy
    now: float
    records: list[Record] = field(default_factory=list)

    @property
    def run(self) -> Run:
        return self.thread.live_run

    def emit(self, event: Event) -> None:
        """Takes effect on `thread` at once, so that the rest of the rule sees it."""
        run = event.id if isinstance(event, RunStarted) else self.thread.run.id if self.thread.run else ""
        self.records.append(Record(self.now, run, event))
        apply(self.thread, event, self.now)

    @property
    def next_post_key(self) -> str:
        return self.unique_id("post", self.thread.posts_queued)

    def post(self, post: Post) -> None:
        self.emit(PostQueued(self.next_post_key, post))

    def unique_id(self, kind: str, number: int) -> str:
        name = f"{self.thread.ref.key} {self.thread.since} {kind} {number}"
        return hashlib.blake2s(name.encode(), digest_size=6).hexdigest()
