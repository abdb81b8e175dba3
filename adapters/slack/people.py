"""Who people are. A failed look-up raises and never passes for an answer; a known person costs no request."""

import asyncio
import logging
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace

from adapters.slack.api import Api, SlackRefused
from bot.chat.adapter import Unreachable
from bot.core.errors import SteerbotError
from bot.core.inputs import Person

log = logging.getLogger(__name__)

REFRESH_SECONDS = 300.0
_FORGET_SECONDS = 12 * 3600
_REFRESH_PAUSE = 1.0  # leaves 40 of the 100 users.info calls a minute for newcomers


@dataclass(slots=True)
class _Entry:
    person: Person | None = None
    used: float = 0.0
    fetching: asyncio.Lock = field(default_factory=asyncio.Lock)


class People:
    def __init__(self, api: Api) -> None:
        self._api = api
        self._entries: defaultdict[str, _Entry] = defaultdict(_Entry)
        self._groups: dict[str, tuple[str, ...]] | None = None
        self._fetching_groups = asyncio.Lock()

    async def get(self, user: str) -> Person:
        entry = self._entries[user]
        entry.used = time.monotonic()
        async with entry.fetching:
            entry.person = person = entry.person or await self._fetch(user)
        return replace(person, groups=(await self._known_groups()).get(user, ()))

    async def name(self, user: str) -> str:
        """For display alone, so the id will do if Slack is slow."""
        with suppress(SteerbotError, TimeoutError):
            async with asyncio.timeout(1):
                return (await self.get(user)).name
        return user

    async def keep_fresh(self) -> None:
        with suppress(SteerbotError):  # `get` tries again
            await self._known_groups()
        while True:
            await asyncio.sleep(REFRESH_SECONDS)
            with suppress(SteerbotError):  # here and below, the last answer stands until the next round
                self._groups = await self._fetch_groups()
            for user, entry in list(self._entries.items()):
                if time.monotonic() - entry.used > _FORGET_SECONDS:
                    del self._entries[user]
                    continue
                with suppress(SteerbotError):
                    entry.person = await self._fetch(user)
                await asyncio.sleep(_REFRESH_PAUSE)

    async def _known_groups(self) -> dict[str, tuple[str, ...]]:
        async with self._fetching_groups:
            if self._groups is None:
                self._groups = await self._fetch_groups()
            return self._groups

    async def _fetch(self, user: str) -> Person:
        try:
            info = (await self._api.read("users.info", user=user))["user"]
        except SlackRefused as error:
            if error.code not in ("user_not_found", "user_not_visible"):
                raise Unreachable(str(error)) from None
            return Person(user, user, member=False)
        me, profile = self._api.me, info.get("profile", {})
        organisation = (info.get("enterprise_user") or {}).get("enterprise_id")
        ours = info.get("team_id") == me.team or bool(me.enterprise and organisation == me.enterprise)
        limited = any(info.get(flag) for flag in ("is_restricted", "is_ultra_restricted", "is_stranger", "deleted"))
        name = profile.get("display_name") or profile.get("real_name") or info.get("name") or user
        return Person(user, name, member=ours and not limited, bot=bool(info.get("is_bot")) or user == "USLACKBOT")

    async def _fetch_groups(self) -> dict[str, tuple[str, ...]]:
        try:
            groups = (await self._api.read("usergroups.list", include_users=True))["usergroups"]
        except SlackRefused as error:  # no scope, or a plan without user groups
            if self._groups is None:
                log.warning("User groups will match nobody: %s", error)
            return {}
        by_user: dict[str, tuple[str, ...]] = {}
        for group in groups:
            for user in group.get("users", ()):
                by_user[user] = (*by_user.get(user, ()), group["id"])
        return by_user
