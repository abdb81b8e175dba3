"""Turns Slack's messages into the engine's, with all that they carry. What cannot be read is named."""

import asyncio
import re
from contextlib import suppress

from adapters.slack import reading
from adapters.slack.api import Api, Identity, Json
from adapters.slack.blocks import add_files, attachment_words, is_message, new_walk, not_repeated, objects
from adapters.slack.files import Files
from adapters.slack.ids import id_of, root_ts_of
from adapters.slack.links import Audiences, Link, links_in
from adapters.slack.markup import USER_MENTION, decode
from adapters.slack.people import People, is_user_id
from adapters.slack.threads import Threads
from bot.chat import links
from bot.chat.adapter import Refused
from bot.chat.payloads import Walk
from bot.core.errors import SteerbotError
from bot.core.inputs import PREVIEW, Attachment, Message, Person, Quote

_SPOKEN_SUBTYPES = (None, "thread_broadcast", "file_share", "me_message", "bot_message")
_MAX_NAME_LOOKUPS = 20  # for one text; further mentions show as ids
_MAX_ATTACHMENTS = 100  # Slack's own limit
_DESCRIBE_SECONDS = 0.7


def is_ours(raw: Json, me: Identity) -> bool:
    return raw.get("user") == me.user or raw.get("bot_id") == me.bot


def is_spoken(raw: Json, me: Identity) -> bool:
    """Written by someone else, as opposed to a join, a topic change or one of our own posts."""
    has_author = bool(raw.get("user") or raw.get("bot_id"))
    return raw.get("subtype") in _SPOKEN_SUBTYPES and has_author and not is_ours(raw, me)


def names_bot(raw: Json, me: Identity) -> bool:
    """An app may post for a person with the words in blocks alone."""
    is_typed = bool(raw.get("text")) and not raw.get("bot_id")
    in_blocks = "" if is_typed else new_walk().words(raw.get("blocks"))
    return me.user in USER_MENTION.findall(f"{raw.get('text') or ''} {in_blocks}")


class Decoder:
    def __init__(self, api: Api, people: People, threads: Threads, files: Files) -> None:
        self._api = api
        self._people = people
        self._threads = threads
        self._files = files
        self._audiences = Audiences(api, people)

    async def message(self, channel: str, raw: Json, *, as_background: bool = False) -> Message:
        """`as_background` spares the requests that links and undescribed files would take."""
        me = self._api.me
        author = await self._author(raw)
        walk = new_walk()
        text, beside = _own_words(walk, raw, author)
        add_files(walk, raw.get("files"))
        quotes = [Quote(author, await self._readable(words)) for words in beside]
        for attachment in _attachments(raw):
            if attachment.get("is_share") or _is_preview(attachment):
                quotes.append(await self._quote(attachment, walk))
        if not as_background:
            quotes += await self._linked(channel, raw, text, author, walk)
        elif any(is_message(each) and not each.get("is_share") for each in _attachments(raw)):
            walk.unreadable.append("a linked message, since only links in messages to me are followed")
        without_own_mention = re.sub(rf"<@{me.user}(\|[^<>]*)?>[:,]?[ \xa0]?", "", text).strip()
        return Message(
            thread=self._threads.of(channel, raw),
            id=id_of(channel, raw["ts"]),
            author=author,
            text=await self._readable(without_own_mention),
            at=float(raw["ts"]),
            names_bot=names_bot(raw, me),
            opens_with_other=_opens_with_other(text, me),
            has_earlier=root_ts_of(raw) != raw["ts"],
            files=tuple(walk.files if as_background else await self._described(walk.files)),
            edited_at=float(raw["edited"]["ts"]) if raw.get("edited") else None,
            quotes=tuple(quote for quote in quotes if quote.text or quote.files or quote.unreadable),
            unreadable=tuple(walk.unreadable),
        )

    async def _author(self, raw: Json) -> Person:
        """A message with both a user and a `bot_id` may be from a person, who posted it through an app."""
        if not raw.get("bot_id"):
            return await self._people.get(raw["user"])
        if raw.get("user") and not (person := await self._people.get(raw["user"])).bot:
            return person
        profile = raw.get("bot_profile") or {}
        name = raw.get("username") or profile.get("name") or raw["bot_id"]
        # An app has two ids, and an operator may know it by either.
        return Person(id=raw.get("user") or raw["bot_id"], name=name, groups=(raw["bot_id"],), member=False, bot=True)

    async def _readable(self, text: str) -> str:
        users = list(dict.fromkeys(USER_MENTION.findall(text)))[:_MAX_NAME_LOOKUPS]
        names = await asyncio.gather(*map(self._people.name, users))
        return decode(text, dict(zip(users, names, strict=True)))

    async def _described(self, files: list[Attachment]) -> list[Attachment]:
        """Where Slack is slow or refuses, the download asks again, and says why if it fails."""
        described = list(files)
        if not all(file.url for file in files):
            with suppress(SteerbotError, TimeoutError):
                async with asyncio.timeout(_DESCRIBE_SECONDS):
                    for index, file in enumerate(files):
                        described[index] = await self._files.described(file)
        return described

    async def _quote(self, attachment: Json, whole: Walk) -> Quote:
        author = await self._quoted_author(attachment) if is_message(attachment) else PREVIEW
        with whole.apart() as (files, unreadable):
            words = attachment_words(whole, attachment)
            add_files(whole, attachment.get("files"))
        return Quote(author, await self._readable(words), tuple(files), tuple(unreadable))

    async def _quoted_author(self, attachment: Json) -> Person:
        author_id = attachment.get("author_id") or ""
        if is_user_id(author_id):
            return await self._people.get(author_id)
        # Without a sign that it is a bot, this may be anybody.
        is_bot = author_id.startswith("B") or attachment.get("bot_id") or attachment.get("msg_subtype") == "bot_message"
        name = attachment.get("author_name") or attachment.get("author_subname") or "someone unnamed"
        return Person(id=author_id, name=name, member=False, bot=bool(is_bot))

    async def _linked(self, channel: str, raw: Json, text: str, sender: Person, walk: Walk) -> list[Quote]:
        """Slack may unfurl a link only after the event, so one without an unfurl is looked up."""
        unfurls = {_source(each): each for each in _attachments(raw) if is_message(each)}

        async def follow(link: Link) -> list[Quote] | None:
            if not await self._audiences.may_all_read(link.channel, here=channel, sender=sender):
                return None
            if link in unfurls:
                return [await self._quote(unfurls[link], walk)]
            found = await reading.one_message(self._api, id_of(link.channel, link.ts))
            if not (found.get("user") or found.get("bot_id")):
                raise Refused("It has no author.")
            linked = await self.message(link.channel, found, as_background=True)
            return list(linked.as_quotes())

        wanted = dict.fromkeys([*links_in(text), *unfurls])
        not_forwarded = [link for link in wanted if not unfurls.get(link, {}).get("is_share")]
        return await links.follow_all(not_forwarded, follow, walk.unreadable)


def _attachments(raw: Json) -> list[Json]:
    return objects(raw.get("attachments"))[:_MAX_ATTACHMENTS]


def _is_preview(attachment: Json) -> bool:
    is_unfurl = any(attachment.get(name) for name in ("from_url", "original_url", "is_app_unfurl"))
    return is_unfurl and not is_message(attachment)


def _source(unfurl: Json) -> Link:
    named = Link(str(unfurl.get("channel_id", "")), str(unfurl.get("ts", "")))
    return next(iter(links_in(str(unfurl.get("from_url", "")))), named)


def _own_words(walk: Walk, raw: Json, author: Person) -> tuple[str, list[str]]:
    """A message's text, and what its author put beside it. A person's stay apart, so that a command stays one."""
    text = raw.get("text") or ""
    blocks = objects(raw.get("blocks"))
    if text and not raw.get("bot_id"):  # Slack's own editor gives the same words as text and as rich text
        blocks = [block for block in blocks if block.get("type") != "rich_text"]
    parts = [walk.block(block) for block in blocks]
    if not text and parts:
        text = parts.pop(0)
    for attachment in _attachments(raw):
        if not is_message(attachment) and not _is_preview(attachment):
            parts.append(attachment_words(walk, attachment))
            add_files(walk, attachment.get("files"))
    parts = not_repeated(text, parts)
    if author.bot:
        return "\n".join(filter(None, [text, *parts])), []
    return text, ["\n".join(parts)] if parts else []


def _opens_with_other(text: str, me: Identity) -> bool:
    text = text.lstrip()
    if mention := USER_MENTION.match(text):
        return mention[1] != me.user
    return text.startswith("<!subteam^")
