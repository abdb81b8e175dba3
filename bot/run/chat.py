"""What a run needs from the platform that its thread is on. All that it posts goes through the journal."""

from collections.abc import Sequence
from typing import BinaryIO, Protocol

from bot.core.inputs import Attachment, Message, Person, ThreadRef


class Chat(Protocol):
    def show_activity(self, activity: str) -> None:
        """On the card: what the run is busy with, when the journal does not say."""

    def show_background(self, commands: Sequence[str]) -> None:
        """On the card: the processes that are running in the background."""

    def is_behind(self) -> bool:
        """Whether people may have written something that has not been stored."""

    async def catch_up(self) -> None:
        """Returns once the thread is not behind."""

    async def history(self) -> list[Message]:
        """The thread's messages; of a very long one, the newest. Raises `SteerbotError`, as does `download`."""

    async def download(self, file: Attachment, into: BinaryIO) -> None: ...

    async def transcript(self, file: Attachment) -> str:
        """The platform's own; empty if it has none."""

    async def link_if_recallable(self, thread: ThreadRef) -> str | None:
        """None if that thread must not be quoted in this one. Empty if the platform has no links."""

    async def channel_notes(self) -> Sequence[str]: ...

    async def current(self, person: Person) -> Person:
        """With the groups that they have now or, if the platform does not say, those that they had."""
