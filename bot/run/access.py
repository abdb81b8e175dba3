"""Asks the platform who people are now, for the rule that checks their access again."""

import asyncio
from collections.abc import Iterable
from functools import partial

from bot.core.inputs import Person
from bot.core.policy import Policy
from bot.core.rules import access
from bot.run.chat import Chat
from bot.store.thread import StoredThread


async def look_up(people: Iterable[Person], policy: Policy, chat: Chat) -> list[Person]:
    """Those whose access depends on their groups, as they are now."""
    doubtful = {person.id: person for person in people if access.depends_on_groups(person, policy)}
    return await asyncio.gather(*map(chat.current, doubtful.values())) if doubtful else []


async def recheck(thread: StoredThread, chat: Chat) -> None:
    current = await look_up(access.people_waiting(thread.state), thread.policy, chat)
    await thread.commit(partial(access.recheck, current=current))
