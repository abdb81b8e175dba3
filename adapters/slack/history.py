"""What was said and done while the bot was not listening, as the engine's inputs."""

import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias

from adapters.slack import reading
from adapters.slack.api import Api, SlackRefused
from adapters.slack.decode import is_spoken, names_bot, to_message
from adapters.slack.ids import emoji_of, thread_of
from adapters.slack.people import People
from bot.core.inputs import Message, Reaction, ThreadRef

log = logging.getLogger(__name__)

KnowsThread: TypeAlias = Callable[[ThreadRef], Awaitable[bool]]


class History:
    def __init__(self, api: Api, people: People) -> None:
        self._api = api
        self._people = people

    async def of_thread(self, thread: ThreadRef, since: float) -> list[Message]:
        me = self._api.me
        found = await reading.in_thread(self._api, thread, since)
        return [await to_message(thread.channel, raw, me, self._people) for raw in found if is_spoken(raw, me)]

    async def missed(self, since: float, channels: Sequence[str], knows: KnowsThread) -> list[Message]:
        messages = []
        for channel in await reading.visible_channels(self._api, channels):
            try:
                messages += await self._missed_in(channel, since, knows)
            except SlackRefused as error:  # one channel that the bot has left must not hold up the rest
                log.warning("Could not catch up in %s: %s", channel, error)
        return sorted(messages, key=lambda message: message.at)

    async def reactions(self, message_id: str) -> list[Reaction]:
        me = self._api.me
        raw = await reading.one_message(self._api, message_id)
        found = []
        for reaction in raw.get("reactions", ()):
            emoji = emoji_of(reaction["name"])
            if not emoji:
                continue
            for user in reaction["users"]:
                if user != me.user:
                    author = await self._people.get(user)
                    # Slack does not say when a reaction was added.
                    found.append(Reaction(message_id=message_id, author=author, emoji=emoji, at=time.time()))
        return found

    async def _missed_in(self, channel: str, since: float, knows: KnowsThread) -> list[Message]:
        me = self._api.me
        addressed: set[ThreadRef] = set()  # the engine does not know these yet, but will once it has the messages
        messages = []
        for raw in await reading.in_channel(self._api, channel, since):
            if not is_spoken(raw, me):
                continue
            thread = thread_of(channel, raw)
            if thread.direct or names_bot(raw, me):
                addressed.add(thread)
            if thread in addressed or await knows(thread):
                messages.append(await to_message(channel, raw, me, self._people))
        return messages
