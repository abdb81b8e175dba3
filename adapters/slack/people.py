"""Who people are. A failed look-up raises and never passes for an answer; a known person costs no request."""

import asyncio
import logging
import re
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adapters.slack.api import Api, Identity, Json, SlackRefused
from bot.chat.adapter import Unreachable
from bot.core.errors import SteerbotError
from bot.core.inputs import Person

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300.0
_FORGET_SECONDS = 12 * 3600
_REFRESH_PAUSE = 1.0  # leaves 40 of the 100 users.info calls a minute for newcomers
_NAME_SECONDS = 1
_MAX_MEMBER_PAGES = 40
_USER_ID = re.compile(r"[UW][A-Z0-9]+")
_NO_MEMBER_FLAGS = ("is_restricted", "is_ultra_restricted", "is_stranger", "deleted")


def is_user_id(text: str) -> bool:
    return bool(_USER_ID.fullmatch(text))


@dataclass(slots=True)
class _Entry:
    person: Person | None = None
    last_used: float = 0.0
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)


class People:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._groups_by_user: dict[str, list[str]] | None = None
        self._fetching_groups = asyncio.Lock()
        self._full_members: set[str] = set()
        self._wants_members = asyncio.Event()
        self._has_members = asyncio.Event()

    async def get(self, user: str) -> Person:
        entry = self._entries[user]
        entry.last_used = time.monotonic()
        async with entry.fetching:
            if entry.person is None:
                entry.person = await self._fetch(user)
        groups_by_user = await self._known_groups()
        return replace(entry.person, groups=tuple(groups_by_user.get(user, ())))

    async def name(self, user: str) -> str:
        """For display alone, so the id will do if Slack is slow."""
        try:
            async with asyncio.timeout(_NAME_SECONDS):
                person = await self.get(user)
        except (SteerbotError, TimeoutError):
            return user
        return person.name

    async def are_full_members(self, users: set[str]) -> bool:
        """The first answer waits for the workspace's whole list, which few installations ever need."""
        self._wants_members.set()
        await self._has_members.wait()
        return users <= self._full_members

    async def keep_members(self) -> None:
        """Apart from any one event, since a large workspace takes longer to list than an event may wait."""
        while True:
            await self._wants_members.wait()
            with suppress(SteerbotError):
                pages = self._api.pages("users.list", field="members", max_pages=_MAX_MEMBER_PAGES)
                me = self._api.me
                self._full_members = {info["id"] async for page in pages for info in page if _is_full_member(info, me)}
            self._has_members.set()
            await asyncio.sleep(REFRESH_SECONDS)

    async def keep_fresh(self) -> None:
        with suppress(SteerbotError):  # `get` tries again
            await self._known_groups()
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            await self._refresh()

    async def _refresh(self) -> None:
        """Where a request fails, the last answer stands until the next round."""
        with suppress(SteerbotError):
            self._groups_by_user = await self._fetch_groups()
        for user, entry in list(self._entries.items()):
            if time.monotonic() - entry.last_used > _FORGET_SECONDS:
                del self._entries[user]
                continue
            with suppress(SteerbotError):
                entry.person = await self._fetch(user)
            await asyncio.sleep(_REFRESH_PAUSE)

    async def _known_groups(self) -> dict[str, list[str]]:
        async with self._fetching_groups:
            if self._groups_by_user is None:
                self._groups_by_user = await self._fetch_groups()
            return self._groups_by_user

    async def _fetch(self, user: str) -> Person:
        try:
            response = await self._api.call_patiently("users.info", user=user)
        except SlackRefused as error:
            if error.code not in ("user_not_found", "user_not_visible"):
                raise Unreachable(str(error)) from None
            return Person(id=user, name=user, member=False)
        info = response["user"]
        profile = info.get("profile", {})
        return Person(
            id=user,
            name=profile.get("display_name") or profile.get("real_name") or info.get("name") or user,
            member=_is_full_member(info, self._api.me),
            bot=bool(info.get("is_bot")) or user == "USLACKBOT",
        )

    async def _fetch_groups(self) -> dict[str, list[str]]:
        try:
            response = await self._api.call_patiently("usergroups.list", include_users=True)
        except SlackRefused as error:  # no scope, or a plan without user groups
            is_first_try = self._groups_by_user is None
            if is_first_try:
                log.warning("User groups will match nobody: %s", error)
            return {}
        groups_by_user: dict[str, list[str]] = {}
        for group in response["usergroups"]:
            for user in group.get("users", ()):
                groups_by_user.setdefault(user, []).append(group["id"])
        return groups_by_user


def _is_full_member(info: Json, me: Identity) -> bool:
    if any(info.get(flag) for flag in _NO_MEMBER_FLAGS):
        return False
    enterprise = (info.get("enterprise_user") or {}).get("enterprise_id")
    in_our_enterprise = bool(me.enterprise) and enterprise == me.enterprise
    return info.get("team_id") == me.team or in_our_enterprise
