"""Reads past messages as Slack stores them, oldest first, in a bounded number of requests."""

import logging
from collections.abc import Sequence

from adapters.slack.api import Api, Json, SlackRefused
from adapters.slack.ids import channel_of, ts_of
from bot.core.inputs import ThreadRef

log = logging.getLogger(__name__)

MAX_PAGES = 10
_MAX_THREADS = 200  # of one channel
_MAX_OTHER_CHANNELS = 200


async def one_message(api: Api, message_id: str) -> Json:
    """With its reactions. Unlike the history methods, this finds a reply without being told its thread."""
    response = await api.call("reactions.get", channel=channel_of(message_id), timestamp=ts_of(message_id), full=True)
    message: Json = response["message"]
    return message


async def in_thread(api: Api, thread: ThreadRef, since: float) -> list[Json]:
    if thread.direct:
        return await in_channel(api, thread.channel, since)
    found = await _replies(api, channel=thread.channel, root=ts_of(thread.id), since=since)
    return _in_order(found, since)


async def in_channel(api: Api, channel: str, since: float) -> list[Json]:
    """Top-level messages and replies."""
    found: list[Json] = []
    pages = api.pages(
        "conversations.history", field="messages", max_pages=MAX_PAGES, channel=channel, include_all_metadata=True
    )
    # Slack lists a thread by its start, so older ones with new replies show only on a page that reaches past `since`.
    async for page in pages:
        found += page
        if page and float(page[-1]["ts"]) < since:
            break
    active = [root for root in found if "latest_reply" in root and float(root["latest_reply"]) >= since]
    active.sort(key=lambda root: float(root["latest_reply"]), reverse=True)
    for root in _at_most(active, _MAX_THREADS, what=f"threads in {channel}"):
        try:
            found += await _replies(api, channel=channel, root=root["ts"], since=since)
        except SlackRefused as error:
            log.warning("Skipped a thread in %s: %s", channel, error)
    return _in_order(found, since)


async def visible_channels(api: Api, known: Sequence[str]) -> list[str]:
    """`known` first, then the others that the bot is in."""
    others: list[Json] = []
    pages = api.pages(
        "users.conversations",
        field="channels",
        max_pages=2,
        types="public_channel,private_channel,im",
        exclude_archived=True,
    )
    try:
        async for page in pages:
            others += [channel for channel in page if channel["id"] not in known]
    except SlackRefused as error:
        log.warning("Catching up only where the bot has worked before: %s", error)
    other_ids = [channel["id"] for channel in _at_most(others, _MAX_OTHER_CHANNELS, what="channels")]
    return [*dict.fromkeys(known), *other_ids]


async def _replies(api: Api, *, channel: str, root: str, since: float) -> list[Json]:
    pages = api.pages(
        "conversations.replies",
        field="messages",
        max_pages=MAX_PAGES,
        channel=channel,
        ts=root,
        oldest=f"{max(since, 0):.6f}",
        inclusive=True,
        include_all_metadata=True,
    )
    return [raw async for page in pages for raw in page]


def _in_order(found: list[Json], since: float) -> list[Json]:
    """Those from `since` on, once each: every page of replies repeats the root."""
    by_ts = {raw["ts"]: raw for raw in found if float(raw["ts"]) >= since}
    return [by_ts[ts] for ts in sorted(by_ts)]


def _at_most(items: list[Json], limit: int, *, what: str) -> list[Json]:
    if len(items) > limit:
        log.warning("Catching up on only %d of %d %s.", limit, len(items), what)
    return items[:limit]
