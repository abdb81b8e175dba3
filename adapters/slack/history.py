"""What was said and done while the bot was not listening, as the engine's inputs."""

import logging
import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import TypeAlias

from adapters.slack import reading
from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.decode import Decoder, is_spoken, names_bot
from adapters.slack.ids import emoji_of, id_of, ts_of
from adapters.slack.people import People
from adapters.slack.threads import Threads
from bot.chat.adapter import Reading, Survey
from bot.core.inputs import Message, Person, Reaction, ThreadRef
from bot.core.posts import Emoji

log = logging.getLogger(__name__)

KnowsThread: TypeAlias = Callable[[ThreadRef], Awaitable[bool]]


class History:
    def __init__(self, api: Api, people: People, threads: Threads, decoder: Decoder) -> None:
        self._api = api
        self._people = people
        self._threads = threads
        self._decoder = decoder

    async def of_thread(self, thread: ThreadRef, since: float) -> list[Message]:
        found = await reading.in_thread(self._api, thread, since, skims=True)
        return [await self._decoder.message(thread.channel, raw, as_background=True) for raw in self._new(found, since)]

    async def reread(self, thread: ThreadRef, since: float, watched: Sequence[str]) -> Reading:
        """Messages come with their reactions, and a thread's first message always comes, so one request has all."""
        replies = [float(ts_of(id)) for id in watched if id != thread.id and _is_message(id)]
        found = await reading.in_thread(self._api, thread, min([since, *replies]))
        messages = [await self._decoder.message(thread.channel, raw) for raw in self._new(found, since)]
        by_id = {id_of(thread.channel, raw["ts"]): raw for raw in found}
        whole = [id for id in watched if id in by_id and _lists_everyone(by_id[id])]
        return Reading(messages, {id: await self._reactions_on(id, by_id[id]) for id in whole})

    async def survey(self, since: float, channels: Sequence[str], skip: Collection[str], knows: KnowsThread) -> Survey:
        messages = []
        covered = set()
        for channel in await reading.visible_channels(self._api, channels):
            try:
                scan = await reading.in_channel(self._api, channel, since, skip)
            except SlackRefused as error:  # one channel that the bot has left must not hold up the rest
                log.warning("Could not catch up in %s: %s", channel, error)
                continue
            messages += await self._for_the_bot(channel, self._new(scan.messages, since), knows)
            covered |= {channel, *scan.covered}
        return Survey(sorted(messages, key=lambda message: message.at), covered)

    async def reactions(self, message_id: str) -> list[Reaction]:
        return await self._reactions_on(message_id, await reading.one_message(self._api, message_id))

    def _new(self, found: list[Json], since: float) -> list[Json]:
        return [raw for raw in found if is_spoken(raw, self._api.me) and float(raw["ts"]) >= since]

    async def _reactions_on(self, message_id: str, raw: Json) -> list[Reaction]:
        found = []
        for reaction in raw.get("reactions", ()):
            emoji = emoji_of(reaction["name"])
            if not emoji:
                continue
            for user in reaction["users"]:
                is_ours = user == self._api.me.user
                if not is_ours or emoji == Emoji.STOP:
                    author = Person(user, "", bot=True) if is_ours else await self._people.get(user)
                    # Slack does not say when a reaction was added.
                    found.append(Reaction(message_id, author, emoji, at=time.time(), is_ours=is_ours))
        return found

    async def _for_the_bot(self, channel: str, found: list[Json], knows: KnowsThread) -> list[Message]:
        addressed: set[ThreadRef] = set()  # the engine does not know these yet, but will once it has the messages
        messages = []
        for raw in found:
            thread = self._threads.of(channel, raw)
            if thread.direct or names_bot(raw, self._api.me):
                addressed.add(thread)
            if thread in addressed or await knows(thread):
                messages.append(await self._decoder.message(channel, raw))
                self._threads.note_opening(messages[-1], messages[-1].author.id)
        return messages


def _is_message(id: str) -> bool:
    """An upload is known by its file's id."""
    return ts_of(id)[:1].isdigit()


def _lists_everyone(raw: Json) -> bool:
    """History may name only some of those who reacted."""
    return all(len(each["users"]) >= each.get("count", 0) for each in raw.get("reactions", ()))
