"""Reads past messages as Slack stores them, oldest first, in a bounded number of requests."""

import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from adapters.slack.api import PAGE_SIZE, Api, Json, SlackRefused, next_cursor
from adapters.slack.ids import channel_of, id_of, ts_of
from adapters.slack.threads import root_of
from bot.core.inputs import ThreadRef

log = logging.getLogger(__name__)

MAX_PAGES = 10
_MAX_THREADS = 200  # of one channel
_MAX_OTHER_CHANNELS = 200
_MAX_PROBES = 20  # for the end of a long thread; each halves the time that is left to search
_ENOUGH_OF_THE_END = 200  # messages
_WORTH_SKIMMING = 4 * PAGE_SIZE
_LISTING_SCOPES = {
    "public_channel": "channels:read",
    "private_channel": "groups:read",
    "im": "im:read",
    "mpim": "mpim:read",
}


@dataclass(frozen=True, slots=True)
class Scan:
    messages: list[Json]
    covered: set[str]  # ids of the top-level messages whose new replies are all among them


async def one_message(api: Api, message_id: str) -> Json:
    """With its reactions. Unlike the history methods, this finds a reply without being told its thread."""
    response = await api.call("reactions.get", channel=channel_of(message_id), timestamp=ts_of(message_id), full=True)
    message: Json = response["message"]
    return message


async def is_member(api: Api, channel: str) -> bool:
    """Reading tells that with no further scope, for every kind of conversation."""
    try:
        await newest(api, channel, 1)
    except SlackRefused:
        return False
    return True


async def newest(api: Api, channel: str, limit: int) -> list[Json]:
    """Top-level messages, newest first."""
    messages: list[Json] = (await api.call("conversations.history", channel=channel, limit=limit))["messages"]
    return messages


async def in_thread(api: Api, thread: ThreadRef, since: float, *, skims: bool = False) -> list[Json]:
    """With its first message, however old. A very long one lacks its middle, and sooner if it `skims`."""
    root = root_of(thread)
    if root is None:
        return (await in_channel(api, thread.channel, since)).messages
    return _in_order(await _replies(api, thread.channel, root, since, skims=skims), since=0)


async def in_channel(api: Api, channel: str, since: float, skip: Collection[str] = ()) -> Scan:
    """Top-level messages, and the replies in all threads but those in `skip`."""
    found: list[Json] = []
    pages = api.pages(
        "conversations.history", field="messages", max_pages=MAX_PAGES, channel=channel, include_all_metadata=True
    )
    # Slack lists a thread by its start, so older ones with new replies show only on a page that reaches past `since`.
    async for page in pages:
        found += page
        if page and float(page[-1]["ts"]) < since:
            break
    active = [root for root in found if float(root.get("latest_reply", -1)) >= since]
    active.sort(key=lambda root: float(root["latest_reply"]), reverse=True)
    covered = {root["ts"] for root in found} - {root["ts"] for root in active}
    wanted = [root for root in active if id_of(channel, root["ts"]) not in skip]
    for root in _at_most(wanted, _MAX_THREADS, what=f"threads in {channel}"):
        try:
            found += await _replies(api, channel, root["ts"], since)
            covered.add(root["ts"])
        except SlackRefused as error:
            log.warning("Skipped a thread in %s: %s", channel, error)
    return Scan(_in_order(found, since), {id_of(channel, ts) for ts in covered})


async def visible_channels(api: Api, known: Sequence[str] = ()) -> list[str]:
    """`known` first, then the others that the bot is in."""
    others: list[Json] = []
    # One kind too many would get the whole request refused.
    kinds = ",".join(kind for kind, scope in _LISTING_SCOPES.items() if scope in api.me.scopes)
    pages = api.pages("users.conversations", field="channels", max_pages=2, types=kinds, exclude_archived=True)
    try:
        async for page in pages:
            others += [channel for channel in page if channel["id"] not in known]
    except SlackRefused as error:
        log.warning("Catching up only where the bot has worked before: %s", error)
    other_ids = [channel["id"] for channel in _at_most(others, _MAX_OTHER_CHANNELS, what="channels")]
    return [*dict.fromkeys(known), *other_ids]


async def _replies(api: Api, channel: str, root: str, since: float, *, skims: bool = False) -> list[Json]:
    found: list[Json] = []
    cursor = None
    for _ in range(MAX_PAGES):
        page = await _page_of_replies(api, channel, root, oldest=max(since, 0), cursor=cursor)
        found += page["messages"]
        cursor = next_cursor(page)
        if not cursor:
            return found
        if skims and found[0].get("reply_count", 0) > _WORTH_SKIMMING:
            break
    after = float(found[-1]["ts"])
    until = float(found[0].get("latest_reply", after))
    return found + await _last_replies(api, channel, root, after=after, until=until)


async def _last_replies(api: Api, channel: str, root: str, *, after: float, until: float) -> list[Json]:
    """Slack gives replies only from the oldest on, so this halves the time until one page reaches the end."""
    found: list[Json] = []
    for _ in range(_MAX_PROBES):
        middle = (after + until) / 2
        page = await _page_of_replies(api, channel, root, oldest=middle, latest=until if found else None)
        if next_cursor(page):
            after = middle
            continue
        found += [raw for raw in page["messages"] if raw["ts"] != root]
        until = middle
        if len(found) >= _ENOUGH_OF_THE_END:
            break
    return found


async def _page_of_replies(
    api: Api, channel: str, root: str, *, oldest: float, latest: float | None = None, cursor: str | None = None
) -> Json:
    return await api.call_patiently(
        "conversations.replies",
        channel=channel,
        ts=root,
        oldest=f"{oldest:.6f}",
        latest=latest and f"{latest:.6f}",
        cursor=cursor,
        limit=PAGE_SIZE,
        inclusive=True,
        include_all_metadata=True,
    )


def _in_order(found: list[Json], since: float) -> list[Json]:
    """Those from `since` on, once each: every page of replies repeats the root."""
    by_ts = {raw["ts"]: raw for raw in found if float(raw["ts"]) >= since}
    return [by_ts[ts] for ts in sorted(by_ts)]


def _at_most(items: list[Json], limit: int, *, what: str) -> list[Json]:
    if len(items) > limit:
        log.warning("Catching up on only %d of %d %s.", limit, len(items), what)
    return items[:limit]
