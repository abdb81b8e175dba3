"""Reads past messages as Slack stores them, oldest first, in a bounded number of requests."""

import logging
from collections.abc import Sequence

from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.decode import ts_of
from bot.core.inputs import ThreadRef

log = logging.getLogger(__name__)

_MARKS = {"include_all_metadata": True}
_MOST_PAGES = 10
_MOST_THREADS = 200  # of one channel
_MOST_OTHER_CHANNELS = 200


async def in_thread(api: Api, thread: ThreadRef, since: float) -> list[Json]:
    if thread.direct:
        return await in_channel(api, thread.channel, since)
    return _since(await _replies(api, thread.channel, ts_of(thread.id), since), since)


async def in_channel(api: Api, channel: str, since: float) -> list[Json]:
    """Top-level messages and replies. Slack lists a thread by its start, so the last page reaches back past `since`."""
    found: list[Json] = []
    async for page in api.pages("conversations.history", "messages", _MOST_PAGES, channel=channel, **_MARKS):
        found += page
        if page and float(page[-1]["ts"]) < since:
            break
    active = [root for root in found if "latest_reply" in root and float(root["latest_reply"]) >= since]
    active.sort(key=lambda root: float(root["latest_reply"]), reverse=True)
    for root in _at_most(active, _MOST_THREADS, f"threads in {channel}"):
        try:
            found += await _replies(api, channel, root["ts"], since)
        except SlackRefused as error:
            log.warning("Skipped a thread in %s: %s", channel, error)
    return _since(found, since)


async def visible_channels(api: Api, known: Sequence[str]) -> list[str]:
    others: list[Json] = []
    try:
        types = "public_channel,private_channel,im"
        async for page in api.pages("users.conversations", "channels", 2, types=types, exclude_archived=True):
            others += [channel for channel in page if channel["id"] not in known]
    except SlackRefused as error:
        log.warning("Catching up only where the bot has worked before: %s", error)
    return [*dict.fromkeys(known), *(channel["id"] for channel in _at_most(others, _MOST_OTHER_CHANNELS, "channels"))]


async def _replies(api: Api, channel: str, root: str, since: float) -> list[Json]:
    window = {"oldest": f"{max(since, 0):.6f}", "inclusive": True, **_MARKS}
    pages = api.pages("conversations.replies", "messages", _MOST_PAGES, channel=channel, ts=root, **window)
    return [raw async for page in pages for raw in page]


def _since(found: list[Json], since: float) -> list[Json]:
    unique = {raw["ts"]: raw for raw in found if float(raw["ts"]) >= since}  # every page of replies repeats the root
    return [unique[ts] for ts in sorted(unique)]


def _at_most(items: list[Json], most: int, what: str) -> list[Json]:
    if len(items) > most:
        log.warning("Catching up on only %d of %d %s.", most, len(items), what)
    return items[:most]
