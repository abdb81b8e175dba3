"""One atomic change to a thread: the events that a rule emits are stored together or not at all."""

import hashlib
from dataclasses import dataclass, field

from bot.core.events import Event, PostQueued, Record, RunStarted, Whispered
from bot.core.fold import apply
from bot.core.inputs import Person
from bot.core.masking import Mask, masked
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.core.state import Run, Thread


@dataclass(slots=True)
class Transaction:
    thread: Thread
    policy: Policy
    now: float
    mask: Mask = str
    records: list[Record] = field(default_factory=list)

    @property
    def run(self) -> Run:
        return self.thread.live_run

    def emit(self, event: Event) -> None:
        """Takes effect on `thread` at once, so that the rest of the rule sees it.

        Secrets are masked here. Models and people are given only what is stored, so neither gets one.
        """
        event = masked(event, self.mask)
        live_run = self.thread.run.id if self.thread.run else ""
        self.records.append(Record(self.now, event.id if isinstance(event, RunStarted) else live_run, event))
        apply(self.thread, event, self.now)

    @property
    def next_post_key(self) -> str:
        return self.unique_id("post", self.thread.posts_queued)

    def post(self, post: Post) -> None:
        self.emit(PostQueued(self.next_post_key, post))

    def whisper_once(self, to: Person, text: str, *, about: str, topic: str) -> None:
        """Tells one person something, unless they have been told of that topic. `about` is a message's id."""
        if (to.id, topic) not in self.thread.whispered:
            self.emit(Whispered(to, text, about, topic))

    def unique_id(self, kind: str, number: int) -> str:
        name = f"{self.thread.ref.key} {self.thread.since} {kind} {number}"
        return hashlib.blake2s(name.encode(), digest_size=6).hexdigest()
