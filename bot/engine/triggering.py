"""What a platform's triggers need to hear of its inputs. They act through `ThreadHandle`."""

from typing import Protocol

from bot.core.buttons import Action
from bot.core.inputs import Click, Message, ThreadRef
from bot.core.posts import Post, notice

_NONE_HERE = "Schedules need Slack or Discord, and `steerbot serve`."


class TriggerPort(Protocol):
    def watches(self, channel: str) -> bool:
        """Whether another bot's post there may start a run."""

    async def hear_bot(self, message: Message) -> None:
        """Stores whatever it leads to before it returns."""

    def listing(self, channel: str, words: str, asked_in: ThreadRef | None) -> Post: ...

    async def click(self, action: Action, click: Click) -> str:
        """Returns the private reply."""


class NoTriggers:
    def watches(self, channel: str) -> bool:
        return False

    async def hear_bot(self, message: Message) -> None:
        return

    def listing(self, channel: str, words: str, asked_in: ThreadRef | None) -> Post:
        return notice(_NONE_HERE)

    async def click(self, action: Action, click: Click) -> str:
        return _NONE_HERE
