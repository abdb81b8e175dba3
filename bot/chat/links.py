"""Follows the links from one message to others, within the time that an acknowledgement allows."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from bot.chat.adapter import Refused
from bot.core.errors import SteerbotError
from bot.core.inputs import Quote

Link = TypeVar("Link")

FOLLOW_SECONDS = 1.5
_MAX_LINKS = 3
_INSTEAD = "forward it or paste its text instead"


async def follow_all(
    links: Sequence[Link], follow: Callable[[Link], Awaitable[list[Quote] | None]], unreadable: list[str]
) -> list[Quote]:
    """`follow` gives None for a message that someone here may not read. What is not read joins `unreadable`."""
    quotes: list[Quote] = []
    deadline = asyncio.get_running_loop().time() + FOLLOW_SECONDS
    for link in links[:_MAX_LINKS]:
        try:
            async with asyncio.timeout_at(deadline):
                found = await follow(link)
        except Refused:
            found = None  # the reason would tell a stranger to that channel whether it exists
        except (SteerbotError, TimeoutError):
            unreadable.append(f"a linked message, which did not load in time: {_INSTEAD}")
            continue
        if found is None:
            unreadable.append(f"a linked message, which is gone, or closed to me or to someone here: {_INSTEAD}")
        quotes += found or ()
    if len(links) > _MAX_LINKS:
        unreadable.append(f"the linked messages after the first {_MAX_LINKS}")
    return quotes
