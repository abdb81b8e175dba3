"""Finds the live runs that one person may see. Only the platform knows who can read which channel."""

import asyncio

from bot.chat.adapter import Adapter, Refused
from bot.chat.client import ChatClient
from bot.core.errors import SteerbotError
from bot.core.inputs import Person, ThreadRef
from bot.core.policy import Policy
from bot.core.posts import Post
from bot.core.rules import listing
from bot.core.state import Thread
from bot.engine.shared import LoadThread, Shared

_CHECK_SECONDS = 2  # a platform wants its reply within three


async def is_private_thread(adapter: Adapter, ref: ThreadRef) -> bool:
    """Whether some who can read its channel cannot read it. If the platform does not say, it counts as private."""
    if ref.direct or ref.nearest.id == ref.channel or not adapter.limits.has_private_threads:
        return False
    try:
        async with asyncio.timeout(_CHECK_SECONDS):
            return not await adapter.may_recall(ref, ThreadRef(ref.platform, ref.channel, ref.channel))
    except (SteerbotError, TimeoutError):
        return True


async def list_runs(person: Person, *, shared: Shared, policy: Policy, client: ChatClient, load: LoadThread) -> Post:
    adapter = client.adapter
    deadline = asyncio.get_running_loop().time() + _CHECK_SECONDS
    refs = await shared.journal.threads(adapter.name, "live")
    threads = [await load(ref) for ref in refs if listing.may_list(person, policy.in_channel(ref.channel))]

    def place_of(ref: ThreadRef) -> str:
        return ref.key if adapter.limits.has_private_threads else ref.channel

    async def may_read(ref: ThreadRef) -> bool | None:
        try:
            async with asyncio.timeout_at(deadline):
                return await adapter.may_read(person, ref.nearest)
        except Refused:
            return False
        except (SteerbotError, TimeoutError):
            return None

    def is_theirs(thread: Thread) -> bool:
        return thread.live_run.requester.id == person.id

    places = {place_of(each.ref): each.ref for each in threads if each.state.run and not is_theirs(each.state)}
    verdicts = dict(zip(places, await asyncio.gather(*map(may_read, places.values())), strict=True))
    live = [
        (each.state, is_theirs(each.state) or verdicts.get(place_of(each.ref))) for each in threads if each.state.run
    ]
    readable = [listing.Listed(thread, adapter.link_to(thread.ref.nearest)) for thread, verdict in live if verdict]
    unchecked = sum(verdict is None for _, verdict in live)
    return listing.report(person, readable, policy, now=shared.clock.now(), unchecked=unchecked)
